//! A pump on the broker's serial port. It answers typed commands, and fetches an update.
#![no_std]
#![no_main]

use core::convert::Infallible;

use motemq_client::device::{DatagramClient, Serial, acking};
use motemq_client::sans_io::{Account, Buffer, Core, Event, Progress, Publication, Transfer};
use motemq_client::{Qos, typed};
use motemq_firmware::board::{self, now};
use motemq_firmware::{KEY, SECRET, buffer, sensor};
use postcard_schema::Schema;
use serde::Deserialize;

#[derive(Deserialize, Schema)]
struct Command {
    speed: u8,
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut line = Serial::new(board::start(), buffer!(1204)).unwrap();
    let mut config = sensor::config();
    (config.account, config.transfers) = (Some(Account::new(KEY, SECRET)), true);
    let (outbox, datagram) = (buffer!(512), buffer!(1200));
    let mut client =
        DatagramClient::new(outbox, datagram, &config, now(), board::random()).unwrap();
    let (group, qos) = (Some("pump"), Qos::AtLeastOnce);
    typed::subscribe::<Command, _>(&mut client, "pump/command", group, qos, &mut [0; 16]).unwrap();

    // This board has no flash that it can write, so the update goes to RAM.
    let flash = buffer!(4096);
    let mut transfer = Transfer::new("pump/firmware", Progress::default());
    while !transfer.progress().is_complete() {
        transfer.poll(&mut client).unwrap();
        let handler = acking(|core, event| {
            if let Some(piece) = transfer.handle(&event).unwrap() {
                flash[piece.offset as usize..][..piece.payload.len()]
                    .copy_from_slice(piece.payload);
            }
            obey(core, event)
        });
        client.poll(&mut line, now(), handler).unwrap();
    }
    let Ok(is_right) = transfer.progress().verify(|offset, block| {
        block.copy_from_slice(&flash[offset as usize..][..block.len()]);
        Ok::<_, Infallible>(())
    });
    let outcome: &[u8] = if is_right { b"verified" } else { b"damaged" };
    client.publish(&Publication::new("pump/update", outcome)).unwrap();

    loop {
        client.poll(&mut line, now(), acking(obey)).unwrap();
        board::idle();
    }
}

fn obey<B: Buffer>(core: &mut Core<B>, event: Event) -> Result<(), ()> {
    let Event::Message(message, _) = event else { return Ok(()) };
    let answer: &[u8] = match typed::decode(&message) {
        Ok(Command { speed: 0 }) => b"stopped",
        Ok(Command { .. }) => b"running",
        Err(_) => b"unknown command",
    };
    core.reply(&message, answer).map(drop).map_err(drop)
}
