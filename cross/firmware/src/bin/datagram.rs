//! The sensor with an account, and so with encrypted datagrams, framed on the serial line.
#![no_std]
#![no_main]

use motemq_client::device::{DatagramClient, acking};
use motemq_client::sans_io::Account;
use motemq_firmware::board::{self, now};
use motemq_firmware::sensor::{self, Sensor};
use motemq_firmware::slip::Slip;
use motemq_firmware::{KEY, SECRET, buffer};

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut line = Slip::new(board::start(), buffer!(1200));
    let mut config = sensor::config();
    config.account = Some(Account::new(KEY, SECRET));
    let (outbox, datagram) = (buffer!(512), buffer!(1200));
    let mut client =
        DatagramClient::new(outbox, datagram, &config, now(), board::random()).unwrap();
    board::note_size(&client);
    let mut sensor = Sensor::new(&mut client).unwrap();
    loop {
        sensor.tick(&mut client, now()).unwrap();
        client.poll(&mut line, now(), acking(|_, event| sensor.handle(event))).unwrap();
        board::idle();
    }
}
