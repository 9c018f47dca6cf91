//! The job in `bare.rs`, on encrypted datagrams.
#![no_std]
#![no_main]

use motemq_client::Qos;
use motemq_client::device::{DatagramClient, acking};
use motemq_client::sans_io::{Account, Config, Event, Publication};
use motemq_firmware::board::{self, now};
use motemq_firmware::slip::Slip;
use motemq_firmware::{KEY, SECRET, buffer};

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut line = Slip::new(board::start(), buffer!(1200));
    let mut config = Config::new(u64::from_le_bytes(board::random()), 128);
    config.account = Some(Account::new(KEY, SECRET));
    let client = DatagramClient::new(buffer!(512), buffer!(1200), &config, now(), board::random());
    let Ok(mut client) = client else { panic!() };
    board::note_size(&client);
    assert!(client.subscribe("board/valve", None, Qos::AtLeastOnce).is_ok());
    let mut handler = acking(|core, event| match event {
        Event::Message(command, _) => {
            let first = command.payload.get(..1).unwrap_or_default();
            core.publish(&Publication::new("board/readings", first)).map(drop)
        }
        _ => Ok(()),
    });
    loop {
        assert!(client.poll(&mut line, now(), &mut handler).is_ok());
        board::idle();
    }
}
