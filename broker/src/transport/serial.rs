//! A serial port, which carries the same datagrams as UDP.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use motemq_client::Url;
use motemq_client::internals::SerialPort;
use motemq_wire::datagram::MAX_DATAGRAM;
use tokio::io::ReadBuf;
use tokio::time::sleep;

use super::datagram_task::DatagramTask;
use super::key_thread::KeyThread;
use super::udp_connections::Path;
use crate::engine::Transport;
use crate::hub::{Core, Hub};

/// A line has no addresses. Its devices count as local, since the operator has named the port.
const PATH: Path =
    Path { remote: SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0), local: None };
/// How often a port that cannot be opened is tried again.
const REOPEN_INTERVAL: Duration = Duration::from_millis(500);

/// Serves the port for ever. Its connections outlast an unplugging, as they would a lossy network.
pub async fn serve(hub: Rc<Hub>, url: Url, key_thread: KeyThread) {
    let mut task = DatagramTask::new(&hub, Transport::Serial, key_thread);
    // The latest failure that was logged, so that it is not logged twice a second.
    let mut logged = None;
    loop {
        let error = match SerialPort::open(&url) {
            Ok(mut port) => {
                if logged.take().is_some() {
                    tracing::info!("{url} is open");
                }
                poll_fn(|cx| poll_turn(cx, &hub, &mut task, Some(&mut port))).await
            }
            Err(error) => error,
        };
        if logged.replace(error.kind()) != Some(error.kind()) {
            hub.turn(|core| core.log_warning(format_args!("waiting for {url}: {error}")));
        }
        tokio::select! {
            () = sleep(REOPEN_INTERVAL) => {}
            _ = poll_fn(|cx| poll_turn(cx, &hub, &mut task, None)) => {}
        }
    }
}

/// Takes one turn, and is ready only if the port has failed. Without a port, datagrams are lost.
fn poll_turn(
    cx: &mut Context<'_>,
    hub: &Hub,
    task: &mut DatagramTask,
    port: Option<&mut SerialPort>,
) -> Poll<io::Error> {
    match hub.turn(|core| exchange(cx, core, task, port)) {
        Ok(can_send) => task.arm(cx, hub, can_send),
        Err(error) => return Poll::Ready(error),
    }
    Poll::Pending
}

/// Receives a datagram and sends what is due. Returns whether the port would take more.
fn exchange(
    cx: &mut Context<'_>,
    core: &mut Core,
    task: &mut DatagramTask,
    mut port: Option<&mut SerialPort>,
) -> io::Result<bool> {
    task.begin_turn(cx, core);
    let mut input = [0; MAX_DATAGRAM];
    let mut input = ReadBuf::new(&mut input);
    if let Some(port) = &mut port
        && port.poll_recv(cx, &mut input)?.is_ready()
    {
        task.connections.handle_datagram(&mut core.engine, PATH, input.filled());
        task.handle_events(core);
        cx.waker().wake_by_ref();
    }
    task.handle_woken();
    let mut out = Vec::new();
    let can_send = loop {
        if let Some(port) = &mut port
            && port.poll_ready(cx)?.is_pending()
        {
            break false;
        }
        out.clear();
        if task.connections.poll_transmit(&mut core.engine, &mut out).is_none() {
            break true;
        }
        port.iter_mut().try_for_each(|port| port.send(cx, &out))?;
    };
    task.handle_events(core);
    Ok(can_send)
}
