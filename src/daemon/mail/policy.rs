//! Policy delegation: for one recipient as Postfix asks, or for a whole message with its headers.

use std::sync::Arc;

use super::access;
use super::transaction::{MessageReply, Transaction};
use crate::address::{Address, has_host_name_characters};
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::net::{Connection, Progress, Session, converse};
use crate::daemon::report::RequestInfo;
use crate::mail::{Client, Fact, Mail, Overrun};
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
        let names =
            [request.client_name, request.reverse_client_name, request.helo_name].map(lossy);
        let [name, reverse_name, helo] =
            names.each_ref().map(|it| (!it.is_empty()).then_some(&**it));
        let (address, is_authenticated) =
            (ip_address(request.client_address), !request.sasl_username.is_empty());
        let client = Client { address, name, reverse_name, helo, is_authenticated };
        let info = RequestInfo {
            client: address,
            queue_id: request.queue_id,
            ..RequestInfo::new(Protocol::Policy)
        };
        let [sender, recipient] = [request.sender, request.recipient].map(lossy);
        let sender = as_delivered(without_route(&sender));
        let recipient = (!recipient.is_empty()).then(|| as_delivered(last_hop(&recipient)));
        if request.is_for_whole_message() {
            let transaction = gather(request, sender, recipient, self.shared);
            return Box::pin(decide_message(transaction, client, info, self.shared)).await;
        }
        let facts = &[Fact::sender(sender, Origin::Envelope)];
        let mail = Mail { client, facts, awaits_headers: request.headers_follow };
        let generation = self.shared.catalog.peek();
        let decision = self
            .shared
            .look_up(|wait| generation.lists.decide(&mail, recipient.as_ref(), wait))
            .await;
        self.shared.report(&RequestInfo { recipients: recipient.as_slice(), ..info }, &decision);
        let hit = match decision.verdict() {
            Verdict::Pass => return Answer::default(),
            Verdict::Unknown(_) => {
                return Access::Refuse(SmtpReply::unknown(info.reference)).into();
            }
            Verdict::Block(hit) => hit,
        };
        let named = recipient.as_ref().filter(|_| hit.is_for_recipient);
        match access(hit, named, &generation.settings.tag_header, info.reference) {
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
    mut transaction: Box<Transaction>,
    client: Client<'_>,
    info: RequestInfo<'_>,
    shared: &Shared,
) -> Answer {
    match transaction.conclude(client, info, shared).await {
        MessageReply::Refuse(reply) => Access::Refuse(reply).into(),
        MessageReply::Discard(text) => Access::Discard(text).into(),
        MessageReply::Deliver { removed, tags, quarantine } => {
            let name = &transaction.generation.settings.tag_header;
            let tags = tags.into_iter().map(|value| Access::Prepend { name: name.clone(), value });
            let received =
                |position: usize| transaction.message.recipients[position].received().to_owned();
            Answer {
                actions: quarantine.map(Access::Hold).into_iter().chain(tags).collect(),
                removed: removed.into_iter().map(received).collect(),
            }
        }
    }
}

fn gather(
    request: &Request,
    sender: Address,
    only: Option<Address>,
    shared: &Shared,
) -> Box<Transaction> {
    let mut transaction = Box::new(Transaction::new(shared.catalog.current()));
    transaction.add_sender(sender);
    for recipient in request.each_recipient() {
        transaction.message.add_recipient(Address::parse(&lossy(recipient)));
    }
    if let Some(only) = only.filter(|_| transaction.message.recipients.is_empty()) {
        transaction.message.add_recipient(only);
    }
    for encoded in &request.headers {
        match data_encoding::BASE64_MIME.decode(encoded.trim_ascii()) {
            Ok(block) => policy::header_fields(&block)
                .for_each(|(name, value)| transaction.add_header(name, value)),
            Err(_) => transaction.message.overrun = Some(Overrun::Encoding),
        }
    }
    transaction
}
