//! The job in `bare.rs`, on minimq, an async MQTT 5 client.
#![no_std]
#![no_main]

use minimq::{
    Buffers, ConfigBuilder, ConnectEvent, Publication, QoS, Session, SubscriptionOptions,
    TopicFilter,
};
use motemq_firmware::board::{self, Uart, now};
use motemq_firmware::{SILENCE_MS, buffer};

#[cortex_m_rt::entry]
fn main() -> ! {
    board::block_on(run())
}

async fn run() -> ! {
    let mut uart = board::start();
    let mut session = Session::new(ConfigBuilder::new(Buffers::new(buffer!(128), buffer!(512))));
    board::note_size(&session);
    loop {
        converse(&mut session, &mut uart).await;
        uart.be_silent_until(now() + SILENCE_MS);
    }
}

async fn converse(session: &mut Session<'_>, uart: &mut Uart) -> Option<()> {
    let mut connection = session.connect(uart).await.ok()?;
    if matches!(connection.connect_event(), ConnectEvent::Connected) {
        let options = SubscriptionOptions::default().maximum_qos(QoS::AtLeastOnce);
        connection
            .subscribe(&[TopicFilter::new("board/valve").options(options)], &[])
            .await
            .ok()?;
    }
    loop {
        let first = connection.recv().await.ok()?.payload().first().copied();
        let reading = Publication::bytes("board/readings", first.as_slice());
        connection.publish(reading.qos(QoS::AtLeastOnce)).await.ok()?;
    }
}
