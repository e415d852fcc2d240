//! Accepts connections, and closes those that are idle or stalled, so that clients cannot use up
//! the file descriptors that jobs need.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

const WANTED_DESCRIPTORS: u64 = 16_384;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A connection has this long to send its request before it can be closed to make room.
const EVICTABLE_AFTER: Duration = Duration::from_secs(1);
const EVICTION_INTERVAL: Duration = Duration::from_millis(100);
const WRITE_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Raises this process's limit on file descriptors as far as it is allowed, and returns how many
/// connections fit into that. Each connection may hold a file besides its socket, and a quarter of
/// the descriptors is left for the database and for child processes.
pub fn reserve_descriptors() -> io::Result<usize> {
    let limit = getrlimit(Resource::Nofile);
    let usable = limit.maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    let current = limit.current.map(|current| current.max(usable));
    setrlimit(Resource::Nofile, Rlimit { current, ..limit })?;
    Ok(usable as usize * 3 / 8)
}

struct Activity {
    /// This counts the requests of authenticated users that are being answered.
    requests: usize,
    is_write_blocked: bool,
    /// This is when either of those changed, or when a write succeeded. A read does not count, so
    /// a client cannot keep a connection by sending its headers slowly.
    since: Instant,
}

struct Connection {
    activity: Mutex<Activity>,
    close: CancellationToken,
}

impl Connection {
    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().expect("no holder panics")
    }
}

/// The other end of a request's connection.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    connection: Arc<Connection>,
}

/// While this lives, its connection is not idle.
pub struct InUse(Arc<Connection>);

impl Peer {
    pub fn begin_request(&self) -> InUse {
        self.connection.activity().requests += 1;
        InUse(Arc::clone(&self.connection))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut activity = self.0.activity();
        activity.requests -= 1;
        activity.since = Instant::now();
    }
}

impl Connected<IncomingStream<'_, LimitedListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, LimitedListener>) -> Peer {
        Peer { address: *stream.remote_addr(), connection: Arc::clone(&stream.io().connection) }
    }
}

pub struct LimitedListener {
    listener: TcpListener,
    slots: Arc<Semaphore>,
    connections: Vec<Weak<Connection>>,
    client_timeout: Duration,
    sweeps: Interval,
}

impl LimitedListener {
    pub fn new(listener: TcpListener, max_connections: usize, client_timeout: Duration) -> Self {
        LimitedListener {
            listener,
            slots: Arc::new(Semaphore::new(max_connections)),
            connections: Vec::new(),
            client_timeout,
            sweeps: interval(SWEEP_INTERVAL),
        }
    }

    /// Closes the connections that have been idle, or unable to write, for longer than the timeout.
    fn close_stalled(&mut self) {
        self.connections.retain(|connection| {
            let Some(connection) = connection.upgrade() else { return false };
            let Activity { requests, is_write_blocked, since } = *connection.activity();
            if (requests == 0 || is_write_blocked) && since.elapsed() > self.client_timeout {
                connection.close.cancel();
            }
            !connection.close.is_cancelled()
        });
    }

    fn close_longest_idle(&self) {
        let idle = self.connections.iter().filter_map(|connection| {
            let connection = connection.upgrade()?;
            let Activity { requests, since, .. } = *connection.activity();
            (requests == 0 && since.elapsed() > EVICTABLE_AFTER).then_some((since, connection))
        });
        if let Some((_, connection)) = idle.min_by_key(|(since, _)| *since) {
            connection.close.cancel();
        }
    }

    async fn make_room(&mut self) -> OwnedSemaphorePermit {
        loop {
            if self.slots.available_permits() == 0 {
                self.close_stalled();
                self.close_longest_idle();
            }
            let slot = Arc::clone(&self.slots).acquire_owned();
            if let Ok(slot) = timeout(EVICTION_INTERVAL, slot).await {
                return slot.expect("it is never closed");
            }
        }
    }
}

impl Listener for LimitedListener {
    type Io = ClientStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (ClientStream, SocketAddr) {
        let (stream, address) = loop {
            tokio::select! {
                accepted = Listener::accept(&mut self.listener) => break accepted,
                _ = self.sweeps.tick() => self.close_stalled(),
            }
        };
        stream.set_nodelay(true).ok();
        let _slot = self.make_room().await;
        let activity = Activity { requests: 0, is_write_blocked: false, since: Instant::now() };
        let connection =
            Arc::new(Connection { activity: activity.into(), close: CancellationToken::new() });
        self.connections.push(Arc::downgrade(&connection));
        let closed = Box::pin(connection.close.clone().cancelled_owned());
        let mut write_retries = interval(WRITE_RETRY_INTERVAL);
        write_retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
        (ClientStream { stream, connection, closed, write_retries, _slot }, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// A socket that records its writes, and that fails once the listener has closed its connection.
pub struct ClientStream {
    stream: TcpStream,
    connection: Arc<Connection>,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
    write_retries: Interval,
    _slot: OwnedSemaphorePermit,
}

impl ClientStream {
    fn open_stream(&mut self, context: &mut Context) -> io::Result<Pin<&mut TcpStream>> {
        match self.closed.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }

    /// Tries a blocked write again now and then. Linux calls a socket writable only once a third of
    /// its buffer, which may hold megabytes, is free, so a slow reader would pass for a stalled one.
    fn retry_write(
        &mut self,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.write_retries.poll_tick(context));
            match rustix::io::writev(&self.stream, slices) {
                Err(Errno::AGAIN) => {}
                written => return Poll::Ready(written.map_err(io::Error::from)),
            }
        }
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.open_stream(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = match self.open_stream(context)?.poll_write_vectored(context, slices) {
            Poll::Pending => self.retry_write(context, slices),
            written => written,
        };
        let mut activity = self.connection.activity();
        if written.is_ready() || !activity.is_write_blocked {
            activity.since = Instant::now();
        }
        activity.is_write_blocked = written.is_pending();
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
