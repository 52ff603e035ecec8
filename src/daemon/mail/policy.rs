//! Policy delegation: for one recipient as Postfix asks, or for a whole message with its headers.

use std::sync::Arc;

use super::access;
use super::message::{Message, Overrun};
use crate::address::{Address, has_host_name_characters};
use crate::catalog::Generation;
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::net::{Connection, Progress, Session, converse};
use crate::daemon::report::Inquiry;
use crate::decision::{Fate, Query, Sender};
use crate::protocol::access::Access;
use crate::protocol::policy::{self, Answer, Request};
use crate::protocol::{Malformed, ip_address};
use crate::scan::ByteSet;
use crate::text::lossy;
use crate::verdict::{Origin, Reference, SmtpReply, Verdict};

/// Twice the longest command that Postfix reads.
const MAX_ROUTED_BYTES: usize = 4096;

pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    converse(connection, Policy { shared: &shared, tagged: Vec::new(), unfinished: 0 }).await;
}

struct Policy<'a> {
    shared: &'a Shared,
    /// The `instance` of the last message that got a tag for all its recipients.
    tagged: Vec<u8>,
    /// How many bytes of the next request have been seen.
    unfinished: usize,
}

impl Session for Policy<'_> {
    const TERMINATOR: &'static [u8] = policy::TERMINATOR;

    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let seen = std::mem::replace(&mut self.unfinished, input.len());
        let Some((request, length)) = policy::decode_after(seen, input)? else {
            return Ok(Progress::NeedsMore);
        };
        self.unfinished = 0;
        if let Some(request) = &request {
            self.decide(request).await.encode(output);
        }
        Ok(Progress::Took(length))
    }

    fn refuse(&mut self, _: Malformed, output: &mut Vec<u8>) {
        Answer::from(Access::Refuse(SmtpReply::unknown(Reference::random()))).encode(output);
    }

    fn held_bytes(&self) -> usize {
        self.tagged.capacity()
    }
}

impl Policy<'_> {
    async fn decide(&mut self, request: &Request<'_>) -> Answer {
        if request.is_outside_message {
            return Answer::default();
        }
        let client = ip_address(request.client_address);
        let inquiry =
            Inquiry { client, queue_id: request.queue_id, ..Inquiry::new(Protocol::Policy) };
        let [sender, recipient] = [request.sender, request.recipient].map(lossy);
        let senders = [Sender::envelope(as_delivered(without_route(&sender)))];
        let recipient = (!recipient.is_empty()).then(|| as_delivered(last_hop(&recipient)));
        let query = Query {
            senders: &senders,
            recipient: recipient.as_ref(),
            client,
            helo: str::from_utf8(request.helo_name).ok().filter(|name| !name.is_empty()),
            is_authenticated: !request.sasl_username.is_empty(),
        };
        let loaded = self.shared.catalog.peek();
        if request.is_for_whole_message() {
            return Box::pin(decide_message(request, query, inquiry, &loaded, self.shared)).await;
        }
        let decision = self.shared.look_up(|wait| loaded.rulebook.decide(&query, wait)).await;
        self.shared.report(&Inquiry { recipients: recipient.as_slice(), ..inquiry }, &decision);
        let hit = match decision.verdict() {
            Verdict::Pass => return Answer::default(),
            Verdict::Unknown(_) => {
                return Access::Refuse(SmtpReply::unknown(inquiry.reference)).into();
            }
            Verdict::Block(hit) => hit,
        };
        let named = query.recipient.filter(|_| hit.is_for_recipient);
        match access(hit, named, &loaded.settings.tag_header, inquiry.reference) {
            Access::Prepend { .. } if named.is_none() && !self.is_first_tag(request) => {
                Answer::default()
            }
            action => action.into(),
        }
    }

    /// Postfix asks for each recipient, and would add the header each time.
    fn is_first_tag(&mut self, request: &Request) -> bool {
        let is_first = request.instance.is_empty() || self.tagged != request.instance;
        self.tagged = request.instance.into();
        is_first
    }
}

/// Postfix parses the domain again on delivery, which removes another layer of quotes and comments.
fn as_delivered(text: &str) -> Address<'_> {
    let address = Address::from_unquoted(text);
    let domain = address.domain();
    if has_host_name_characters(domain) {
        return address;
    }
    let before_domain = &address.parsed()[..address.parsed().len() - domain.len()];
    Address::parse(&[before_domain, &domain.replace(['\\', '"'], "")].concat()).into_owned()
}

/// Postfix asks about an address as it was typed, and only later drops a route or an empty domain.
fn without_route(mut address: &str) -> &str {
    while let Some((_, rest)) = address.strip_prefix('@').and_then(|route| route.split_once(':'))
        && !rest.is_empty()
    {
        address = rest;
    }
    address.strip_suffix('@').filter(|rest| rest.contains('@')).unwrap_or(address)
}

/// Who gets the mail for `user%host@here`, `host!user@here` or `"user@host"@here`.
fn last_hop(recipient: &str) -> &str {
    const ROUTE_MARKS: ByteSet = ByteSet::of(&[b'@'..=b'@', b'%'..=b'%', b'!'..=b'!']);
    let mut hop = without_route(recipient);
    while hop.len() <= MAX_ROUTED_BYTES
        && ROUTE_MARKS.positions(hop.as_bytes()).nth(1).is_some()
        && let Some(local) = (hop.rsplit_once('@').map(|(local, _)| local))
            .or_else(|| Some(hop.split_once('!')?.1))
            .or_else(|| Some(hop.rsplit_once('%')?.0))
        && ROUTE_MARKS.occurs_in(local)
    {
        hop = without_route(local);
    }
    hop
}

async fn decide_message(
    request: &Request<'_>,
    query: Query<'_>,
    inquiry: Inquiry<'_>,
    loaded: &Generation,
    shared: &Shared,
) -> Answer {
    let message = gather(request, &query, loaded);
    let ruling = match message.judge(query, inquiry, loaded, shared).await {
        Ok(ruling) => ruling,
        Err(refusal) => return Access::Refuse(refusal).into(),
    };
    let access = |hit, recipient: Option<usize>| {
        let recipient = recipient.map(|position| &message.recipients[position]);
        access(hit, recipient, &loaded.settings.tag_header, inquiry.reference)
    };
    match ruling.fate() {
        Fate::Unknown(_) => Access::Refuse(SmtpReply::unknown(inquiry.reference)).into(),
        Fate::Refuse(hit) => access(hit, None).into(),
        Fate::Deliver { removed, tags, quarantine } => {
            let tags = tags.iter().map(|tag| access(tag.hit, tag.recipient));
            let name = |position: usize| message.recipients[position].received().to_owned();
            Answer {
                actions: quarantine.map(|hit| access(hit, None)).into_iter().chain(tags).collect(),
                removed: removed.into_iter().map(name).collect(),
            }
        }
    }
}

fn gather(request: &Request, query: &Query, loaded: &Generation) -> Message {
    let mut message = Message::default();
    for sender in query.senders {
        message.add_sender(sender.address.clone(), Origin::Envelope);
    }
    for recipient in request.each_recipient() {
        message.add_recipient(Address::parse(&lossy(recipient)));
    }
    if let Some(only) = query.recipient.filter(|_| message.recipients.is_empty()) {
        message.add_recipient(only.clone());
    }
    for encoded in &request.headers {
        match data_encoding::BASE64_MIME.decode(encoded.trim_ascii()) {
            Ok(block) => policy::header_fields(&block)
                .for_each(|(name, value)| message.add_header(name, value, loaded.rulebook.needs())),
            Err(_) => message.overrun = Some(Overrun::Encoding),
        }
    }
    message
}
