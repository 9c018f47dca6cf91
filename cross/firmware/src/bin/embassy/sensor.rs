//! A sensor on embassy-net, over encrypted UDP. Nothing here depends on the chip: copy it, and
//! give `run` your network stack.

use embassy_futures::select::{Either, select};
use embassy_net::udp::{PacketMetadata, SendError, UdpSocket};
use embassy_net::{IpEndpoint, Stack};
use embassy_time::{Duration, Instant, Ticker, Timer};
use motemq_client::Qos;
use motemq_client::device::{self, AsyncSocket, Clock, DatagramClient, acking};
use motemq_client::sans_io::{Account, Config, Error, Event};
use motemq_client::typed::Topic;
use postcard_schema::Schema;
use serde::Serialize;

#[derive(Serialize, Schema)]
struct Reading {
    number: u32,
    celsius: f32,
    valve_open: bool,
}

/// Publishes a reading each `period`, and takes commands for a valve, until the broker rejects it.
/// `epoch` and `seed` must come from a true random number generator.
pub async fn run(
    stack: Stack<'_>,
    broker: IpEndpoint,
    account: Account<'_>,
    period: Duration,
    (epoch, seed): (u64, [u8; 32]),
) -> Result<(), Error> {
    let (mut rx_meta, mut rx) = ([PacketMetadata::EMPTY; 4], [0; 1200]);
    let (mut tx_meta, mut tx) = ([PacketMetadata::EMPTY; 4], [0; 1200]);
    let mut socket = UdpSocket::new(stack, &mut rx_meta, &mut rx, &mut tx_meta, &mut tx);
    socket.bind(0).expect("the socket is new");
    let mut socket = ToBroker { socket, broker };

    let mut config = Config::new(epoch, 256);
    (config.name, config.account) = ("board", Some(account));
    let (mut outbox, mut datagram, mut scratch) = ([0; 512], [0; 1200], [0; 40]);
    let mut clock = Embassy;
    let mut client =
        DatagramClient::new(&mut outbox[..], &mut datagram[..], &config, clock.now(), seed)?;
    client.subscribe("board/valve", Some("board"), Qos::AtLeastOnce)?;
    let readings = Topic::<Reading>::announce(&mut client, "board/readings", &mut scratch)?;

    let mut reading = Reading { number: 0, celsius: 21.3, valve_open: false };
    let mut ticker = Ticker::every(period);
    loop {
        let handler = acking(|_, event| {
            if let Event::Message(command, _) = event {
                reading.valve_open = match command.payload {
                    b"open" => true,
                    b"close" => false,
                    _ => return Err(()),
                };
            }
            Ok(())
        });
        match select(client.wait(&mut socket, &mut clock, handler), ticker.next()).await {
            // A failed send is like a lost datagram, which the client sends again.
            Either::First(Ok(()) | Err(device::Error::Io(_))) => {}
            Either::First(Err(_)) => return Ok(()),
            Either::Second(()) => {
                match client.publish(&readings.publication(&reading, &mut scratch)?) {
                    Ok(_) => reading.number += 1,
                    // The broker has been away for long enough to fill the outbox.
                    Err(error) if error.is_transient() => {}
                    Err(error) => return Err(error),
                }
            }
        }
    }
}

struct ToBroker<'a> {
    socket: UdpSocket<'a>,
    broker: IpEndpoint,
}

impl AsyncSocket for ToBroker<'_> {
    type Error = SendError;

    async fn send(&mut self, datagram: &[u8]) -> Result<(), SendError> {
        self.socket.send_to(datagram, self.broker).await
    }

    async fn receive(&mut self, room: &mut [u8]) -> Result<usize, SendError> {
        // The only error is a datagram too long to be the broker's.
        Ok(self.socket.recv_from(room).await.map_or(0, |(len, _)| len))
    }
}

struct Embassy;

impl Clock for Embassy {
    fn now(&self) -> u64 {
        Instant::now().as_millis()
    }

    async fn sleep_until(&mut self, at: u64) {
        Timer::at(Instant::from_millis(at)).await;
    }
}
