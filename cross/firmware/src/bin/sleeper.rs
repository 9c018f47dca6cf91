//! As `datagram.rs`, but in deep sleep between readings: each start of the program makes one.
#![no_std]
#![no_main]

use motemq_client::device::{DatagramClient, acking};
use motemq_client::sans_io::{Account, OfflineBuffer, SLEEP_STATE_BYTES, WhenFull};
use motemq_firmware::board::{self, now};
use motemq_firmware::sensor::{self, Sensor};
use motemq_firmware::slip::Slip;
use motemq_firmware::{KEY, PERIOD_MS, SECRET, buffer};

/// How long it stays awake for a broker that doesn't answer. Its reading then waits in RTC memory.
const AWAKE_MS: u64 = 10_000;

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut line = Slip::new(board::start(), buffer!(1200));
    // SAFETY: this is the only call.
    let [number, valve_open, rest @ ..] = unsafe { board::rtc_memory::<1024>() };
    let (state, readings) = rest.split_at_mut(SLEEP_STATE_BYTES);
    // This board's clock starts again at each reset. Give the buffer an RTC's time if you have one.
    let mut readings = OfflineBuffer::open(readings, WhenFull::DropOldest).unwrap();

    let mut config = sensor::config();
    config.account = Some(Account::new(KEY, SECRET));
    (config.keep_alive_s, config.timeout_ms) = (30, AWAKE_MS as u32);
    let (outbox, datagram) = (buffer!(512), buffer!(1200));
    let mut client =
        DatagramClient::new(outbox, datagram, &config, now(), board::random()).unwrap();
    board::note_size(&client);
    let mut sensor = Sensor::new(&mut client).unwrap();
    // After power-up there is nothing to restore, and the client connects.
    let _ = client.restore_state(now(), state);
    (sensor.latest.number, sensor.latest.valve_open) = ((*number).into(), *valve_open != 0);

    readings.publish(&mut client, now(), &sensor.reading(&mut [0; 16]).unwrap()).unwrap();
    sensor.latest.number += 1;
    client.sleep(1);
    while !client.may_sleep() && now() < AWAKE_MS {
        let handler = acking(|core, event| {
            readings.handle(core, now(), &event);
            sensor.handle(event)
        });
        if client.poll(&mut line, now(), handler).is_err() {
            // The broker has turned the device away. Its readings wait for the next start.
            break;
        }
        board::idle();
    }
    // If this fails, the next start connects anew, and the buffer still has the readings.
    let _ = client.save_state(state);
    (*number, *valve_open) = (sensor.latest.number as u8, sensor.latest.valve_open.into());
    board::deep_sleep(&mut line.uart, PERIOD_MS)
}
