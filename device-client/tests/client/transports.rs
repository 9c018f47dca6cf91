//! The tokio client over WebSocket and UDP, against scripted brokers on loopback.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use motemq_client::wire::datagram::{Datagram, MAX_DATAGRAM};
use motemq_client::wire::link::Link;
use motemq_client::wire::{BrokerFrame, ClientFrame, Frame, MAGIC, SUBPROTOCOL, split};
use motemq_client::{Client, Error};
use tokio::net::{TcpListener, UdpSocket};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use crate::peer::{WELCOME, confirm, datagram, deliver, encode};

/// The answer of a broker that echoes publishes, or `None` at the goodbye.
fn answer(body: &[u8]) -> Option<Vec<BrokerFrame<'_>>> {
    Some(match ClientFrame::decode(body).unwrap().unwrap() {
        ClientFrame::Hello(_) => vec![WELCOME],
        ClientFrame::Subscribe { number, .. } => vec![BrokerFrame::Done { number }],
        ClientFrame::Publish(publish) => {
            let (number, text) =
                (publish.receipt?.number, str::from_utf8(publish.payload).unwrap());
            vec![confirm(number), deliver(number, 0, "t", text)]
        }
        ClientFrame::Goodbye => return None,
        _ => vec![],
    })
}

async fn echo(url: String, len: usize, broker: impl Future<Output = ()>) {
    let client = async {
        let (client, text) = (Client::connect(&url).await?, "x".repeat(len));
        let mut echoes = client.subscribe("t").await?;
        assert_eq!(client.publish("t", &text).await?.id, 102);
        assert_eq!(echoes.recv().await?.text(), text);
        client.close().await
    };
    let both = async { tokio::join!(client, broker).0 };
    let outcome: Result<(), Error> =
        tokio::time::timeout(Duration::from_secs(9), both).await.unwrap();
    outcome.unwrap();
}

#[tokio::test]
#[allow(clippy::result_large_err, reason = "the library sets the callback's type")]
async fn a_large_message_crosses_a_websocket_in_pieces() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap());
    let agree = |request: &Request, mut response: Response| {
        let offered = &request.headers()["sec-websocket-protocol"];
        assert_eq!((request.uri().path(), offered.to_str().unwrap()), ("/", SUBPROTOCOL));
        response.headers_mut().insert("sec-websocket-protocol", offered.clone());
        Ok(response)
    };
    let broker = async move {
        let (stream, _) = listener.accept().await.unwrap();
        let mut socket = tokio_tungstenite::accept_hdr_async(stream, agree).await.unwrap();
        let (mut stream, mut taken) = (Vec::new(), MAGIC.len());
        loop {
            let Message::Binary(bytes) = socket.next().await.unwrap().unwrap() else { continue };
            assert!(bytes.len() <= 64 << 10);
            stream.extend(bytes);
            let mut input = &stream[taken..];
            while let Some(body) = split(&mut input).unwrap() {
                let Some(frames) = answer(body) else { return };
                socket.send(Message::Ping(Vec::new().into())).await.unwrap();
                socket.send(Message::binary(encode(&frames))).await.unwrap();
            }
            taken = stream.len() - input.len();
        }
    };
    echo(url, 1 << 20, broker).await;
}

#[tokio::test]
async fn udp_finds_the_address_that_answers_and_resends() {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let url = format!("udp://localhost:{}", socket.local_addr().unwrap().port());
    let broker = async move {
        let (mut link, mut input) = (Link::new([1; 8]), [0; MAX_DATAGRAM]);
        for count in 0.. {
            let (len, client) = socket.recv_from(&mut input).await.unwrap();
            let (mut frames, mut is_over) = (Vec::new(), false);
            let header = match Datagram::decode(&input[..len]).unwrap() {
                // The first knock and the first hello are lost.
                _ if count == 0 || count == 2 => continue,
                (Datagram::Knock { nonce }, _) => Datagram::Invite { nonce, link: link.id() },
                (Datagram::Data(data), mut bodies) => {
                    let mut arrival = link.handle_header(0, &data).unwrap();
                    while let Some(body) = split(&mut bodies).unwrap() {
                        match link.take(&mut arrival).then(|| answer(body)) {
                            Some(Some(answers)) => frames.extend(answers),
                            Some(None) => is_over = true,
                            None => {}
                        }
                    }
                    Datagram::Data(link.header(0, frames.len() as u64))
                }
                (other, _) => panic!("{other:?}"),
            };
            socket.send_to(&datagram(header, &frames), client).await.unwrap();
            if is_over {
                return;
            }
        }
    };
    echo(url, 1000, broker).await;
}
