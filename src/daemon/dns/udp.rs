//! The threads that answer over UDP. They never wait for the disk.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::datagrams::{BATCH, BatchSocket, Inbox, Outbox, Route};
use super::{Request, Via, reply};
use crate::daemon::net::{AccessControl, COUNTERS};
use crate::daemon::{Shared, answering_threads};
use crate::protocol::dns::{NameBuffer, Query, Transport};
use crate::wait::{Wait, WouldBlock};

/// The most threads that answer. They share one socket, whose lock would take what more of them
/// gained.
const MAX_THREADS: usize = 4;
/// The most queries that wait for the disk. Any more are dropped, and their clients ask again.
const MAX_WAITING: usize = 4096;

struct Responder {
    socket: BatchSocket,
    access: Arc<AccessControl>,
    shared: Arc<Shared>,
    runtime: Handle,
    waiting: Arc<Semaphore>,
}

/// Answers on this blocking socket until the process ends.
pub fn spawn_udp(
    socket: UdpSocket,
    access: Arc<AccessControl>,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let responder = Arc::new(Responder {
        socket: BatchSocket::new(socket)?,
        access,
        shared,
        runtime: Handle::current(),
        waiting: Arc::new(Semaphore::new(MAX_WAITING)),
    });
    for _ in 0..answering_threads().min(MAX_THREADS) {
        let responder = responder.clone();
        std::thread::Builder::new().name("dns".into()).spawn(move || responder.run())?;
    }
    Ok(())
}

fn via(route: Route) -> Via {
    (Transport::Udp, Some(route.peer.ip()))
}

impl Responder {
    fn run(self: Arc<Self>) {
        let (mut inbox, mut outbox) = (Inbox::new(&self.socket), Outbox::new(&self.socket));
        let mut names = [[0; _]; BATCH];
        loop {
            match inbox.receive() {
                Ok(datagrams) => {
                    self.answer_batch(datagrams, &mut names, &mut outbox);
                    outbox.send();
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    tracing::warn!("cannot receive DNS queries: {error}");
                    std::thread::sleep(Duration::from_secs(1));
                }
            }
        }
    }

    /// Parses all queries before it answers the first, so that their waits for memory overlap.
    fn answer_batch<'d>(
        self: &Arc<Self>,
        datagrams: impl Iterator<Item = (Route, &'d [u8])>,
        names: &mut [NameBuffer; BATCH],
        outbox: &mut Outbox,
    ) {
        let generation = self.shared.catalog.peek();
        let mut requests = SmallVec::<[_; BATCH]>::new();
        for ((route, message), buffer) in datagrams.zip(names) {
            if let Some(query) = self.admit(route, message)
                && let Some(request) = Request::new(&generation, query, via(route), buffer)
            {
                request.prefetch();
                requests.push((route, message, request));
            }
        }
        for (route, message, request) in &requests {
            let append = |output: &mut _| request.append_reply(&self.shared, Wait::Never, output);
            if let Err(cause) = outbox.push(*route, append) {
                self.clone().answer_later(*route, message.to_vec(), cause);
            }
        }
    }

    /// Parses a datagram from a client that may ask. Others get no reply at all, so that a forged
    /// source cannot aim one at somebody.
    #[inline]
    fn admit<'d>(&self, route: Route, message: &'d [u8]) -> Option<Query<'d>> {
        if !self.access.admits(route.peer.ip()) {
            COUNTERS.refused.fetch_add(1, Relaxed);
            return None;
        }
        let query = Query::parse(message);
        if query.is_none() {
            COUNTERS.malformed.fetch_add(1, Relaxed);
        }
        query
    }

    /// Answers a query that has to wait for the disk, off this thread.
    fn answer_later(self: Arc<Self>, route: Route, message: Vec<u8>, cause: WouldBlock) {
        let Ok(permit) = self.waiting.clone().try_acquire_owned() else { return };
        self.runtime.clone().spawn(async move {
            let (shared, query) =
                (&self.shared, Query::parse(&message).expect("it was read before"));
            let bytes =
                shared.look_up_again(cause, |wait| reply(shared, query, via(route), wait)).await;
            let mut outbox = Outbox::new(&self.socket);
            outbox.push(route, |output| output.extend(bytes));
            outbox.send();
            drop(permit);
        });
    }
}
