//! QUIC. It needs a runtime for its timers, so a second thread runs it, behind a socket pair.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use motemq_client::internals::connect_quic;
use tokio::runtime::{Builder, Handle};

use super::socket::Socket;
use super::{Plan, READ_BYTES};

static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

impl Socket for UnixStream {}

pub fn connect(plan: &Plan) -> io::Result<UnixStream> {
    let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
    let (ours, theirs) = UnixStream::pair()?;
    theirs.set_nonblocking(true)?;
    runtime.block_on(async {
        let connecting = connect_quic(&plan.tls, plan.target.host(), plan.target.address);
        let stream = tokio::time::timeout(plan.timeout, connecting).await;
        let mut stream =
            stream.map_err(|_| io::Error::other("no answer to QUIC; check the port"))??;
        let mut theirs = tokio::net::UnixStream::from_std(theirs)?;
        // However it ends, the peer sees its socket close.
        tokio::spawn(async move {
            tokio::io::copy_bidirectional_with_sizes(
                &mut stream,
                &mut theirs,
                READ_BYTES,
                READ_BYTES,
            )
            .await
        });
        Ok(ours)
    })
}
