//! The job in `bare.rs`, on the async driver.
#![no_std]
#![no_main]

use motemq_client::Qos;
use motemq_client::device::{StreamClient, acking};
use motemq_client::sans_io::{Config, Event, Publication};
use motemq_firmware::board::{self, Uptime, now};
use motemq_firmware::{SILENCE_MS, buffer};

#[cortex_m_rt::entry]
fn main() -> ! {
    board::block_on(run())
}

async fn run() -> ! {
    let uart = board::start();
    let config = Config::new(u64::from_le_bytes(board::random()), 128);
    let Ok(mut client) = StreamClient::new(buffer!(512), buffer!(128), &config) else { panic!() };
    board::note_size(&client);
    assert!(client.subscribe("board/valve", None, Qos::AtLeastOnce).is_ok());
    let mut handler = acking(|core, event| match event {
        Event::Message(command, _) => {
            let first = command.payload.get(..1).unwrap_or_default();
            core.publish(&Publication::new("board/readings", first)).map(drop)
        }
        _ => Ok(()),
    });
    client.connect(uart, now());
    loop {
        while client.wait(&mut Uptime, &mut handler).await.is_ok() {}
        let Some(mut uart) = client.disconnect() else { panic!() };
        uart.be_silent_until(now() + SILENCE_MS);
        client.connect(uart, now());
    }
}
