//! DNS lists over UDP and TCP.

pub mod datagrams;
mod udp;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::time::{ClockId, clock_gettime};

use super::Shared;
use super::net::{AccessControl, Connection, Progress, Session, converse};
use super::request::RequestInfo;
use crate::address::HashKind;
use crate::catalog::{Generation, Zone, ZoneAnswer};
use crate::config::{Protocol, Settings};
use crate::entry::Listing;
use crate::protocol::Malformed;
use crate::protocol::dns::{self, Answer, NameBuffer, Query, Subject, Transport};
use crate::verdict::{Decision, Verdict};
use crate::wait::{Wait, WouldBlock};

pub use udp::spawn_udp;

/// Limits the hits that are logged. A line costs more than an answer, and a flood of them would
/// crowd out the hits of real mail.
static LOG_LINES: RateLimit = RateLimit::per_second(20);
static SHA1_WARNINGS: RateLimit = RateLimit::per_second(1);

/// Limits the zones to what the sockets in use may publish. See [`DnsSettings::fit_to`].
///
/// [`DnsSettings::fit_to`]: crate::config::DnsSettings::fit_to
pub(super) fn fit_zones(
    settings: &mut Settings,
    access_controls: &[Arc<AccessControl>],
) -> anyhow::Result<()> {
    let sockets = access_controls.iter().filter_map(|access| access.reach(Protocol::Dns));
    settings.dns.fit_to(sockets, &settings.lists)
}

/// Serves one TCP connection.
pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    let peer = connection.peer().ip;
    converse(connection, TcpSession { shared: &shared, peer }).await;
}

struct TcpSession<'a> {
    shared: &'a Shared,
    peer: Option<IpAddr>,
}

/// How a query came, and from which address.
type Via = (Transport, Option<IpAddr>);

impl Session for TcpSession<'_> {
    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some((message, length)) = dns::decode_frame(input)? else {
            return Ok(Progress::NeedsMore);
        };
        let query = Query::parse(message).ok_or(Malformed::Expected("a DNS query"))?;
        let (shared, via) = (self.shared, (Transport::Tcp, self.peer));
        output.extend(shared.look_up(|wait| reply(shared, query, via, wait)).await);
        Ok(Progress::Took(length))
    }
}

/// Answers a single query. The reply is empty if there is no zone.
fn reply(shared: &Shared, query: Query, via: Via, wait: Wait) -> Result<Vec<u8>, WouldBlock> {
    let (generation, mut buffer, mut output) = (shared.catalog.peek(), [0; _], Vec::new());
    if let Some(request) = Request::new(&generation, query, via, &mut buffer) {
        request.append_reply(shared, wait, &mut output)?;
    }
    Ok(output)
}

/// A query whose zone has been found and whose name has been parsed.
struct Request<'a> {
    generation: &'a Generation,
    zone: &'a Zone,
    query: Query<'a>,
    transport: Transport,
    /// What to look up, or else an answer that needs no list.
    name: Result<Name<'a>, Answer<'static>>,
}

/// A name within a zone.
#[derive(Clone, Copy)]
struct Name<'a> {
    /// All that stands before the zone's own name.
    text: &'a str,
    subzone: &'a str,
    subject: Subject<'a>,
}

impl<'a> Request<'a> {
    /// Returns `None` if there is no zone.
    #[inline]
    fn new(
        generation: &'a Generation,
        query: Query<'a>,
        (transport, peer): Via,
        buffer: &'a mut NameBuffer,
    ) -> Option<Self> {
        let zone = generation.zones.to_answer(&query)?;
        let text = match zone.settings.admits(peer) {
            true => zone.wire.name_in(&query, buffer),
            false => Err(Answer::REFUSED),
        };
        let name = text.map(|text| {
            let (subzone, own) = zone.split(text);
            Name { text, subzone, subject: Subject::of(own) }
        });
        Some(Self { generation, zone, query, transport, name })
    }

    /// Starts to fetch the memory that a query for an IP address will read, so that the waits of a
    /// batch overlap. For a domain, hashing twice would cost what that saves.
    #[inline]
    fn prefetch(&self) {
        if let Ok(Name { subject: Subject::Address(address), .. }) = self.name {
            self.zone.prefetch(address);
        }
    }

    fn append_reply(
        &self,
        shared: &Shared,
        wait: Wait,
        output: &mut Vec<u8>,
    ) -> Result<(), WouldBlock> {
        let mut listings = Vec::new();
        let answer = match self.name {
            Ok(name) => self.look_up(name, shared, wait, &mut listings)?,
            Err(answer) => answer,
        };
        self.zone.wire.respond(&self.query, answer, self.transport, output);
        Ok(())
    }

    /// Looks the name up and reports the result. The answer borrows its records from `listed`.
    #[inline]
    fn look_up<'l>(
        &self,
        Name { text, subzone, subject }: Name,
        shared: &Shared,
        wait: Wait,
        listed: &'l mut Vec<Listing>,
    ) -> Result<Answer<'l>, WouldBlock> {
        let Self { generation, zone, query, .. } = self;
        let info = RequestInfo::new(Protocol::Dns);
        // A miss would let listed senders through, and nobody would know why.
        if matches!(subject, Subject::Mailbox(digest) if digest.kind() == HashKind::Sha1)
            && !generation.settings.dns.sha1
            && zone.has_mailboxes
        {
            if SHA1_WARNINGS.take() {
                tracing::warn!("a DNS client asks for SHA-1 hashes; set sha1 = true under [dns]");
            }
            shared.count_answer(&info, Verdict::Unknown("sha1 is off"));
            return Ok(Answer::FAILED);
        }
        let ZoneAnswer { decision, listings } =
            zone.look_up(generation.all_lists(), (subzone, subject), query.asks_for_text(), wait)?;
        report(shared, &info, &decision);
        *listed = listings;
        Ok(match decision.verdict() {
            Verdict::Unknown(_) => Answer::FAILED,
            _ if !listed.is_empty() => Answer::Listed(listed),
            _ if zone.may_list_below(text, subject) => Answer::NoData,
            _ => Answer::NoSuchName,
        })
    }
}

fn report(shared: &Shared, info: &RequestInfo, decision: &Decision) {
    if decision.is_clean() || LOG_LINES.take() {
        shared.report_findings(info, decision);
    } else {
        shared.count_findings(info, decision);
    }
    shared.count_answer(info, decision.verdict());
}

/// Limits how often something is done in each second. Threads that meet at the turn of a second may
/// get a little more.
struct RateLimit {
    limit: u32,
    second: AtomicU32,
    taken: AtomicU32,
}

impl RateLimit {
    const fn per_second(limit: u32) -> Self {
        Self { limit, second: AtomicU32::new(0), taken: AtomicU32::new(0) }
    }

    fn take(&self) -> bool {
        self.take_at(clock_gettime(ClockId::Monotonic).tv_sec as u32)
    }

    fn take_at(&self, second: u32) -> bool {
        if self.second.swap(second, Relaxed) != second {
            self.taken.store(0, Relaxed);
        }
        self.taken.fetch_add(1, Relaxed) < self.limit
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_second_starts_afresh() {
        let rate_limit = super::RateLimit::per_second(2);
        let granted = [7, 7, 7, 8, 8, 8].map(|second| rate_limit.take_at(second));
        assert_eq!(granted, [true, true, false, true, true, false]);
    }
}
