//! socketmap and tcp_table: one value in, one access(5) action out.

use std::sync::Arc;

use super::{access_for, fallback_access};
use crate::action::Action;
use crate::address::Address;
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::net::{Connection, Progress, Session, converse};
use crate::daemon::request::RequestInfo;
use crate::entry::Field;
use crate::mail::{Fact, Mail};
use crate::protocol::access::Lookup;
use crate::protocol::{Malformed, socketmap, tcp_table};
use crate::text::lossy;
use crate::verdict::{Origin, SmtpReply, Verdict};

pub async fn serve_socketmap(connection: Connection, shared: Arc<Shared>) {
    converse(connection, Socketmap(&shared)).await;
}

pub async fn serve_tcp_table(connection: Connection, shared: Arc<Shared>) {
    converse(connection, TcpTable(&shared)).await;
}

struct Socketmap<'a>(&'a Shared);

impl Session for Socketmap<'_> {
    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some(((map, key), length)) = socketmap::decode(input)? else {
            return Ok(Progress::NeedsMore);
        };
        let field = socketmap::field_of(map);
        socketmap::encode(&look_up(field, key, Protocol::Socketmap, self.0).await, output);
        Ok(Progress::Took(length))
    }

    fn refuse(&mut self, cause: Malformed, output: &mut Vec<u8>) {
        socketmap::encode(&Lookup::Failed(cause.to_string()), output);
    }
}

struct TcpTable<'a>(&'a Shared);

impl Session for TcpTable<'_> {
    const TERMINATOR: &'static [u8] = b"\n";

    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some((key, length)) = tcp_table::decode(input)? else { return Ok(Progress::NeedsMore) };
        tcp_table::encode(&look_up(Field::Sender, &key, Protocol::TcpTable, self.0).await, output);
        Ok(Progress::Took(length))
    }

    fn refuse(&mut self, cause: Malformed, output: &mut Vec<u8>) {
        tcp_table::encode(&Lookup::Failed(cause.to_string()), output);
    }
}

async fn look_up(field: Field, key: &[u8], protocol: Protocol, shared: &Shared) -> Lookup {
    let info = RequestInfo::new(protocol);
    let key = lossy(key);
    // Sendmail passes the sender as it was typed, with brackets, route and comments.
    let is_as_typed = key.starts_with('<') && key.ends_with('>');
    let fact = match field {
        Field::Sender if is_as_typed => Fact::sender(Address::parse(&key), Origin::Envelope),
        Field::Sender => Fact::sender(Address::from_unquoted(&key), Origin::Envelope),
        field => Fact::asked_as(field, &key),
    };
    let mail = Mail::default().with_only(&fact);
    let generation = shared.catalog.peek();
    let decision = shared.look_up(|wait| generation.lists.decide(&mail, None, wait)).await;
    let (verdict, settings) = (decision.verdict(), &generation.settings);
    // A table never sees the recipient, and the mail server would discard the exempt ones' copies
    // too. A refusal holds for one recipient.
    let unsplit = (verdict.hit().is_some_and(|hit| hit.action == Action::Discard)
        && !settings.site.exempt.recipients.is_empty())
    .then_some(Action::Reject);
    shared.report(&RequestInfo { mail: Some(&mail), unsplit, ..info }, &decision);
    match verdict {
        Verdict::Pass => Lookup::NotFound,
        Verdict::Unknown(_) => Lookup::Failed(SmtpReply::unknown(info.reference).text),
        Verdict::Block(hit) => Lookup::Found(match unsplit {
            Some(action) => fallback_access(action, hit, &settings.tag_header, info.reference),
            None => access_for(hit, &settings.tag_header, info.reference),
        }),
    }
}
