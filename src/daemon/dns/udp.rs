//! The threads that answer over UDP. They never wait for the disk.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::datagrams::{BatchSocket, Inbox, Outbox, Route};
use super::{Via, append_reply, reply};
use crate::daemon::net::{AccessControl, COUNTERS};
use crate::daemon::{Shared, answering_threads};
use crate::protocol::dns::{Query, Transport};
use crate::wait::{Wait, WouldBlock};

/// They share one socket, whose lock would take what more of them gained.
const MAX_THREADS: usize = 4;
/// Queries that wait for the disk. Any more are dropped, and their clients ask again.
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
        loop {
            match inbox.receive() {
                Ok(datagrams) => {
                    let queries = datagrams.clone().filter_map(|(_, bytes)| Query::parse(bytes));
                    self.shared.catalog.peek().zones.prefetch(queries);
                    datagrams.for_each(|(route, message)| self.answer(route, message, &mut outbox));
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

    /// Strangers get no reply at all, so that a forged source cannot aim one at somebody.
    fn answer(self: &Arc<Self>, route: Route, message: &[u8], outbox: &mut Outbox) {
        if !self.access.admits(route.peer.ip()) {
            COUNTERS.refused.fetch_add(1, Relaxed);
            return;
        }
        let Some(query) = Query::parse(message) else {
            COUNTERS.malformed.fetch_add(1, Relaxed);
            return;
        };
        let written = outbox.push(route, |output| {
            append_reply(&self.shared, &query, via(route), Wait::Never, output)
        });
        if let Err(cause) = written {
            self.clone().answer_later(route, message.to_vec(), cause);
        }
    }

    fn answer_later(self: Arc<Self>, route: Route, message: Vec<u8>, cause: WouldBlock) {
        let Ok(place) = self.waiting.clone().try_acquire_owned() else { return };
        self.runtime.clone().spawn(async move {
            let (shared, query) =
                (&self.shared, Query::parse(&message).expect("it was read before"));
            let bytes =
                shared.look_up_again(cause, |wait| reply(shared, &query, via(route), wait)).await;
            let mut outbox = Outbox::new(&self.socket);
            outbox.push(route, |output| output.extend(bytes));
            outbox.send();
            drop(place);
        });
    }
}
