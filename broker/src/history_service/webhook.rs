//! Posts an alert's changes to a URL, as a member of an ordinary group.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use motemq_client::internals::{ByteStream, lookup};
use motemq_wire::Code;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::engine::{Filter, Name, Output, Qos, Refusal};
use crate::history::{ALERT_PREFIX, Webhook};
use crate::hub::Hub;
use crate::local_client::LocalClient;

/// The name of each webhook's group. Their filters tell them apart.
const GROUP: &str = "$webhook";
const TIMEOUT: Duration = Duration::from_secs(20);
/// The wait before it joins its group again.
const REJOIN_DELAY: Duration = Duration::from_secs(1);

/// The group exists once this returns, so it misses no change.
pub fn start(hub: &Rc<Hub>, alert: &str, webhook: Webhook) -> JoinHandle<()> {
    let (hub, alert) = (hub.clone(), alert.to_owned());
    let mut joined = join(&hub, &alert);
    spawn_local(async move {
        loop {
            let refusal = match joined {
                Ok(client) => serve(&hub, &client, &alert, &webhook).await,
                Err(refusal) => refusal,
            };
            if refusal.code == Code::SHUTTING_DOWN {
                return;
            }
            hub.turn(|core| {
                core.log_warning(format_args!("the webhook of alert {alert} pauses: {refusal}"))
            });
            sleep(REJOIN_DELAY).await;
            joined = join(&hub, &alert);
        }
    })
}

/// Deletes the groups of the alerts that are `gone`.
pub fn delete_groups(hub: &Hub, gone: &dyn Fn(&str) -> bool) {
    hub.turn(|core| {
        let is_gone = |filter: &str| {
            filter.strip_prefix(ALERT_PREFIX).and_then(|it| it.strip_suffix("/#")).is_some_and(gone)
        };
        let groups = core
            .engine
            .inspect()
            .group_views()
            .filter(|it| it.name == GROUP && it.filters().any(is_gone));
        Vec::from_iter(groups.map(|it| it.id))
            .into_iter()
            .for_each(|id| core.engine.delete_durable(id));
    });
}

fn join(hub: &Rc<Hub>, alert: &str) -> Result<LocalClient, Refusal> {
    let client = LocalClient::connect(hub, Some(Name::operator()), 1)?;
    let (filter, group) =
        (Filter::stored(&format!("{ALERT_PREFIX}{alert}/#")), Name::stored(GROUP));
    hub.turn(|core| core.engine.subscribe(client.id, 1, filter, Some(group), Qos::AtLeastOnce));
    Ok(client)
}

async fn serve(hub: &Hub, client: &LocalClient, alert: &str, webhook: &Webhook) -> Refusal {
    loop {
        let delivery = match client.output().await {
            Output::Deliver(delivery) => delivery,
            Output::Refuse { refusal, .. } | Output::Close(refusal) => return refusal,
            _ => continue,
        };
        let payload = delivery.message.payload();
        let state = serde_json::from_slice::<serde_json::Value>(payload).unwrap_or_default();
        // It is no news that a topic which is seen for the first time is in order.
        let posted = match state["state"] == "firing" || !state["previous"].is_null() {
            true => timeout(TIMEOUT, post(webhook, payload))
                .await
                .unwrap_or_else(|_| Err(io::Error::other("no answer in time"))),
            false => Ok(()),
        };
        hub.turn(|core| match posted {
            _ if !core.engine.is_open(client.id) => {}
            Ok(()) => core.engine.ack(client.id, delivery.tag),
            Err(error) => {
                core.log_warning(format_args!("the webhook of alert {alert} at {webhook:?} failed: {error}; it will be tried again"));
                core.engine.nack(client.id, delivery.tag);
            }
        });
    }
}

async fn post(webhook: &Webhook, body: &[u8]) -> io::Result<()> {
    let socket = TcpStream::connect(&*lookup(&webhook.host, webhook.port).await?).await?;
    let mut stream: std::pin::Pin<Box<dyn ByteStream>> = Box::pin(socket);
    #[cfg(feature = "tls")]
    if webhook.is_secure {
        stream = Box::pin(motemq_client::Tls::new().connect(&webhook.host, stream).await?);
    }
    let login = webhook
        .login
        .as_ref()
        .map(|it| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(it)));
    let head = format!(
        "POST {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: MoteMQ\r\n{}Content-Type: application/json\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        webhook.target,
        webhook.authority(),
        login.unwrap_or_default(),
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat()).await?;
    stream.flush().await?;
    let mut status = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut status).await?;
    match status.strip_prefix(b"HTTP/1.") {
        Some([_, b' ', b'2', ..]) => Ok(()),
        Some([_, b' ', code @ ..]) => {
            Err(io::Error::other(format!("it answered {}", code.escape_ascii())))
        }
        _ => Err(io::Error::other("it gave no HTTP answer")),
    }
}
