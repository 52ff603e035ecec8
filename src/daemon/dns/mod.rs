//! DNS lists over UDP and TCP.

pub mod datagrams;
mod rate_limit;
mod udp;

use std::net::IpAddr;
use std::sync::Arc;

use super::Shared;
use super::net::{AccessControl, Connection, Progress, Session, converse};
use super::request::RequestInfo;
use crate::address::HashKind;
use crate::catalog::{Generation, Zone, ZoneAnswer};
use crate::config::{Protocol, Settings};
use crate::entry::Listing;
use crate::protocol::Malformed;
use crate::protocol::dns::{self, Answer, Query, Subject, Transport};
use crate::verdict::{Decision, Verdict};
use crate::wait::{Wait, WouldBlock};
use rate_limit::RateLimit;

pub use udp::spawn_udp;

/// A line costs more than an answer, and a flood of them would crowd out the hits of real mail.
static LOG_LINES: RateLimit = RateLimit::per_second(20);
static SHA1_WARNINGS: RateLimit = RateLimit::per_second(1);

/// Holds the zones to what the sockets in use may publish. See [`DnsSettings::fit_to`].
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
    converse(connection, Stream(&shared, peer)).await;
}

struct Stream<'a>(&'a Shared, Option<IpAddr>);

/// How a query came, and from which address.
type Via = (Transport, Option<IpAddr>);

impl Session for Stream<'_> {
    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some((message, length)) = dns::decode_frame(input)? else {
            return Ok(Progress::NeedsMore);
        };
        let query = Query::parse(message).ok_or(Malformed::Expected("a DNS query"))?;
        let (shared, via) = (self.0, (Transport::Tcp, self.1));
        output.extend(shared.look_up(|wait| reply(shared, &query, via, wait)).await);
        Ok(Progress::Took(length))
    }
}

fn reply(shared: &Shared, query: &Query, via: Via, wait: Wait) -> Result<Vec<u8>, WouldBlock> {
    let mut output = Vec::new();
    append_reply(shared, query, via, wait, &mut output).map(|()| output)
}

fn append_reply(
    shared: &Shared,
    query: &Query,
    (over, peer): Via,
    wait: Wait,
    output: &mut Vec<u8>,
) -> Result<(), WouldBlock> {
    let generation = shared.catalog.peek();
    let Some(zone) = generation.zones.to_answer(query) else { return Ok(()) };
    let (buffer, listed) = (&mut [0; _], &mut Default::default());
    let answer = match zone.wire.name_in(query, buffer) {
        _ if !zone.settings.admits(peer) => Answer::REFUSED,
        Err(answer) => answer,
        Ok(name) => look_up(shared, (&generation, zone), (query, name), wait, listed)?,
    };
    zone.wire.respond(query, answer, over, output);
    Ok(())
}

/// `name` is that of the query without the zone's. `listed` is room for the answer.
#[inline]
fn look_up<'a>(
    shared: &Shared,
    (generation, zone): (&Generation, &Zone),
    (query, name): (&Query, &str),
    wait: Wait,
    listed: &'a mut Vec<Listing>,
) -> Result<Answer<'a>, WouldBlock> {
    let info = RequestInfo::new(Protocol::Dns);
    let (subzone, own) = zone.split(name);
    let subject = Subject::of(own);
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
        _ if zone.may_list_below(name, subject) => Answer::NoData,
        _ => Answer::NoSuchName,
    })
}

fn report(shared: &Shared, info: &RequestInfo, decision: &Decision) {
    if decision.is_clean() || LOG_LINES.take() {
        shared.report_findings(info, decision);
    } else {
        shared.count_findings(info, decision);
    }
    shared.count_answer(info, decision.verdict());
}
