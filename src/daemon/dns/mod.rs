//! DNS lists over UDP and TCP.

pub mod datagrams;
mod ration;
mod udp;

use std::sync::Arc;

use super::Shared;
use super::net::{Connection, Progress, Session, converse};
use super::request::{LoggedHit, RequestInfo};
use crate::address::{HashKind, canonical_domain};
use crate::config::Protocol;
use crate::mail::{Fact, Mail, Value};
use crate::protocol::Malformed;
use crate::protocol::dns::{self, Answer, Query, Subject, Transport};
use crate::verdict::{Decision, Verdict};
use crate::wait::{Wait, WouldBlock};
use ration::Ration;

pub use udp::spawn_udp;

/// A line costs more than an answer, and a flood of them would crowd out the hits of real mail.
static LOG_LINES: Ration = Ration::per_second(20);
static SHA1_WARNINGS: Ration = Ration::per_second(1);

/// Serves one TCP connection.
pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    converse(connection, Stream(&shared)).await;
}

struct Stream<'a>(&'a Shared);

impl Session for Stream<'_> {
    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some((message, length)) = dns::decode_frame(input)? else {
            return Ok(Progress::NeedsMore);
        };
        let query = Query::parse(message).ok_or(Malformed::Expected("a DNS query"))?;
        let shared = self.0;
        output.extend(shared.look_up(|wait| reply(shared, &query, Transport::Tcp, wait)).await);
        Ok(Progress::Took(length))
    }
}

fn reply(
    shared: &Shared,
    query: &Query,
    over: Transport,
    wait: Wait,
) -> Result<Vec<u8>, WouldBlock> {
    let mut output = Vec::new();
    append_reply(shared, query, over, wait, &mut output).map(|()| output)
}

/// Appends nothing if the settings name no zone.
fn append_reply(
    shared: &Shared,
    query: &Query,
    over: Transport,
    wait: Wait,
    output: &mut Vec<u8>,
) -> Result<(), WouldBlock> {
    let generation = shared.catalog.peek();
    let (settings, lists) = (&generation.settings.dns, &generation.lists);
    let Some(zone) = &settings.served else { return Ok(()) };
    let info = RequestInfo::new(Protocol::Dns);
    let decide = |value: Value| lists.decide(&Mail::of(&[Fact::envelope(value)]), None, wait);
    let decision;
    let answer = match zone.subject(query, &mut [0; _]) {
        Subject::Settled(answer) => answer,
        Subject::Domain(domain) => {
            decision = decide(Value::Domain(canonical_domain(domain)))?;
            report(shared, &info, &decision).unwrap_or(Answer::NoData)
        }
        // A miss would let listed senders through, and nobody would know why.
        Subject::Mailbox(digest) if digest.kind() == HashKind::Sha1 && !settings.sha1 => {
            if SHA1_WARNINGS.take() {
                tracing::warn!("a DNS client asks for SHA-1 hashes; set sha1 = true under [dns]");
            }
            shared.count_answer(&info, Verdict::Unknown("sha1 is off"));
            Answer::FAILED
        }
        Subject::Mailbox(digest) => {
            decision = decide(Value::Hash(digest))?;
            report(shared, &info, &decision).unwrap_or(Answer::NoSuchName)
        }
    };
    zone.respond(query, answer, over, output);
    Ok(())
}

/// Returns the answer, unless it is a miss.
fn report<'a>(shared: &Shared, info: &RequestInfo, decision: &'a Decision) -> Option<Answer<'a>> {
    if *decision == Decision::default() || LOG_LINES.take() {
        shared.report_findings(info, decision);
    } else {
        for finding in &decision.findings {
            shared.metrics.count_finding(&LoggedHit { info, finding });
        }
    }
    let verdict = decision.verdict();
    shared.count_answer(info, verdict);
    match verdict {
        Verdict::Pass => None,
        Verdict::Block(hit) => Some(Answer::Listed { action: hit.action, text: &hit.reply.text }),
        Verdict::Unknown(_) => Some(Answer::FAILED),
    }
}
