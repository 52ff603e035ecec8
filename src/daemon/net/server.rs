//! Accepting connections, and letting them finish at the end.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinSet;

use super::stream::register;
use super::table::ConnectionTable;
use super::{COUNTERS, Connection, Listener, Stream, count_and_warn};
use crate::config::{ListenSettings, Protocol};

/// File descriptors that are kept free for indexes and for the temporary files of a compile.
const RESERVED_DESCRIPTORS: u64 = 1024;
const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(20);

pub struct Server {
    connections_per_socket: usize,
    idle_timeout: Duration,
    accepting: JoinSet<()>,
    tables: Vec<Arc<ConnectionTable>>,
}

/// A listening TCP or Unix socket.
pub struct Acceptor(AsyncFd<Socket>);

impl Acceptor {
    pub fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        if socket.domain()? != Domain::UNIX {
            // Connections inherit these, which saves system calls for each.
            socket.set_tcp_nodelay(true)?;
            socket.set_keepalive(true)?;
        }
        register(socket, Interest::READABLE).map(Self)
    }

    /// Waits for a connection. Returns it with the client's address, which a Unix socket lacks.
    pub async fn accept(&self) -> io::Result<(Stream, Option<IpAddr>)> {
        let accept = |socket: &Socket| socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        let (socket, peer) = self.0.async_io(Interest::READABLE, accept).await?;
        Ok((Stream::new(socket)?, peer.as_socket().map(|peer| peer.ip().to_canonical())))
    }
}

impl Server {
    /// Raises the limit of file descriptors, and gives each socket an equal share of them, so that
    /// a flood on one starves no other.
    pub fn new(settings: &ListenSettings, sockets: usize) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let for_connections = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2);
        let share = usize::try_from(for_connections).unwrap_or(usize::MAX) / sockets.max(1);
        Self {
            connections_per_socket: share.clamp(1, settings.max_connections.get()),
            idle_timeout: settings.idle_timeout,
            accepting: JoinSet::new(),
            tables: Vec::new(),
        }
    }

    /// Spawns a task that runs `serve` for each client that the listener's access control admits.
    pub fn accept<T, F>(
        &mut self,
        listener: Listener,
        context: Arc<T>,
        serve: fn(Connection, Arc<T>) -> F,
    ) -> Result<()>
    where
        T: Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let Listener { socket, file, bound, access } = listener;
        let acceptor = Acceptor::new(socket)?;
        let table = Arc::new(ConnectionTable::new(bound, self.connections_per_socket));
        self.tables.push(table.clone());
        let for_first = FIRST_ANSWER_WITHIN.min(self.idle_timeout);
        let (for_first, since_last) = match access.protocol {
            // A reload on the control socket takes as long as it takes.
            None => (Duration::MAX, Duration::MAX),
            // An SMTP client could dawdle past any limit, and its mail would then go unchecked.
            Some(Protocol::Milter) => (for_first, Duration::MAX),
            Some(_) => (for_first, self.idle_timeout),
        };
        self.accepting.spawn(table.clone().close_overdue(for_first, since_last));
        self.accepting.spawn(async move {
            let _removed_at_the_end = file;
            loop {
                let (stream, ip) = match acceptor.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        recover(&table, &error).await;
                        continue;
                    }
                };
                if let Some(ip) = ip.filter(|&ip| !access.admits(ip)) {
                    let warning = format_args!("{}: {ip} is not in allow_from", table.socket);
                    count_and_warn(&COUNTERS.refused, warning);
                    continue;
                }
                let (tls, context) = (access.tls(), context.clone());
                let is_overfull = table.admit(|guard| async move {
                    if let Some(connection) = Connection::open(stream, ip, tls, guard).await {
                        serve(connection, context).await;
                    }
                });
                if is_overfull {
                    table.evict_one();
                    tokio::task::yield_now().await;
                }
            }
        });
        Ok(())
    }

    /// Stops accepting, and waits for the requests and messages that are under way.
    pub async fn drain(mut self, at_most: Duration) {
        self.accepting.shutdown().await;
        let finished = async {
            // The latest connections have not been read yet.
            tokio::time::sleep(PAUSE).await;
            while self.tables.iter().any(|table| table.is_busy()) {
                tokio::time::sleep(PAUSE).await;
            }
        };
        _ = tokio::time::timeout(at_most, finished).await;
    }
}

async fn recover(table: &ConnectionTable, error: &io::Error) {
    if error.kind() == io::ErrorKind::ConnectionAborted {
        return;
    }
    let socket = &table.socket;
    count_and_warn(&COUNTERS.failed_accepts, format_args!("{socket}: cannot accept: {error}"));
    if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) {
        table.evict_one();
    }
    tokio::time::sleep(PAUSE).await;
}
