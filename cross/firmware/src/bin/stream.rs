//! The sensor on the async driver, with the serial line as its stream.
#![no_std]
#![no_main]

use embassy_futures::select::{Either, select};
use motemq_client::device::{Clock, StreamClient, acking};
use motemq_firmware::board::{self, Uptime, now};
use motemq_firmware::sensor::{self, MAX_FRAME, Sensor};
use motemq_firmware::{SILENCE_MS, buffer};

#[cortex_m_rt::entry]
fn main() -> ! {
    board::block_on(run())
}

async fn run() -> ! {
    let uart = board::start();
    let mut client =
        StreamClient::new(buffer!(512), buffer!(MAX_FRAME), &sensor::config()).unwrap();
    board::note_size(&client);
    let mut sensor = Sensor::new(&mut client).unwrap();
    client.connect(uart, now());
    let (clock, timer) = (&mut Uptime, &mut Uptime);
    loop {
        sensor.tick(&mut client, now()).unwrap();
        let next_reading = timer.sleep_until(sensor.due);
        let traffic = client.wait(clock, acking(|_, event| sensor.handle(event)));
        // Reconnect even after a rejection: a restarted broker may have started reading in
        // mid-stream.
        if let Either::First(Err(_)) = select(traffic, next_reading).await {
            let mut uart = client.disconnect().unwrap();
            uart.be_silent_until(now() + SILENCE_MS);
            client.connect(uart, now());
        }
    }
}
