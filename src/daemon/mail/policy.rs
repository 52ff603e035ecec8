//! Policy delegation: for one recipient as Postfix asks, or for a whole message with its headers.

use std::net::IpAddr;
use std::sync::Arc;

use super::transaction::{Splitting, Transaction};
use super::{access, fallback_access, postponement};
use crate::action::Action;
use crate::address::{Address, has_host_name_characters};
use crate::catalog::Generation;
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::metrics::SplitStep;
use crate::daemon::net::{Connection, Progress, Session, converse};
use crate::daemon::request::RequestInfo;
use crate::engine::Treatment;
use crate::entry::Stage;
use crate::mail::{Check, Client, Fact, Mail, Overrun, Value};
use crate::protocol::access::Access;
use crate::protocol::policy::{self, Answer, Request};
use crate::protocol::{Malformed, ip_address};
use crate::scan::ByteSet;
use crate::split::{Admission, MAX_POSTPONED, Splitter};
use crate::text::lossy;
use crate::verdict::{Decision, Origin, Reference, SmtpReply};
use crate::verify::Prover;

/// Twice the longest command that Postfix reads.
const MAX_ROUTED_BYTES: usize = 4096;

pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    converse(connection, Policy { shared: &shared, smtp: SmtpSession::default(), unfinished: 0 })
        .await;
}

struct Policy<'a> {
    shared: &'a Shared,
    smtp: SmtpSession,
    /// How many bytes of the next request have been seen.
    unfinished: usize,
}

/// The SMTP connection that Postfix last asked about. Each of its processes serves one at a time.
#[derive(Default)]
struct SmtpSession {
    /// The client's address and port.
    client: (Option<IpAddr>, Vec<u8>),
    /// Names the transaction.
    instance: Vec<u8>,
    splitter: Splitter,
    is_tagged: bool,
    /// The first recipients for whom Postfix holds or discards the message. That cannot be undone.
    withheld: Vec<Address<'static>>,
    /// Kept if SPF got no answer, so that the next recipient does not wait for it again.
    prover: Option<Box<Prover>>,
}

impl SmtpSession {
    #[inline]
    fn follow(&mut self, request: &Request, address: Option<IpAddr>) {
        if request.instance.is_empty() || request.instance != self.instance {
            request.instance.clone_into(&mut self.instance);
            (self.splitter.taken, self.is_tagged, self.prover) = (None, false, None);
            self.withheld.clear();
            if request.client_port.is_empty()
                || (address, request.client_port) != (self.client.0, &self.client.1)
            {
                (self.client.0, self.splitter) = (address, Splitter::default());
                request.client_port.clone_into(&mut self.client.1);
            }
        }
        if request.headers_follow {
            self.splitter = str::from_utf8(request.turns)
                .ok()
                .and_then(|it| it.parse().ok())
                .unwrap_or_default();
            self.splitter.taken = self.splitter.taken.filter(|_| request.has_recipients);
        }
    }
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
        self.smtp.instance.capacity() + self.smtp.client.1.capacity()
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
            transaction: request.message_name(),
            ..RequestInfo::new(Protocol::Policy)
        };
        let [sender, recipient] = [request.sender, request.recipient].map(lossy);
        let sender = as_delivered(without_route(&sender));
        let recipient = (!recipient.is_empty()).then(|| as_delivered(last_hop(&recipient)));
        if request.is_for_whole_message() {
            let mut transaction = gather(request, sender, recipient, self.shared);
            if !request.body.is_empty() {
                Box::pin(add_body(&mut transaction, request, client, self.shared)).await;
            }
            let splitting =
                if request.headers_follow { Splitting::Possible } else { Splitting::Impossible };
            let action = Box::pin(transaction.conclude(client, splitting, info, self.shared)).await;
            return Answer { action, ..Answer::default() };
        }
        let facts = &[Fact::sender(sender, Origin::Envelope)];
        let mail = Mail { client, awaits_headers: request.headers_follow, ..Mail::of(facts) };
        let generation = self.shared.catalog.peek();
        self.smtp.follow(request, address);
        let mut prover = match self.smtp.prover.take() {
            Some(prover) => *prover,
            None => {
                Prover::new(request.headers_follow && generation.lists.requirements().signatures)
            }
        };
        let decision =
            self.shared.decide(&generation, &mail, recipient.as_ref(), &mut prover).await;
        if let Check::Error(_) = prover.proof().spf {
            self.smtp.prover = Some(Box::new(prover));
        }
        let info = RequestInfo { recipients: recipient.as_slice(), mail: Some(&mail), ..info };
        let action = self.settle(request, (&facts[0], &decision), &info, &generation);
        let needs = generation.lists.requirements();
        let wants_body =
            request.headers_follow && (needs.stage() == Stage::Body || needs.signatures);
        Answer {
            action,
            turns: request.headers_follow.then(|| self.smtp.splitter.to_string()),
            wants_body,
        }
    }

    /// The action for one recipient. Postfix applies all but a refusal to the whole message, so
    /// recipients who differ must not share one.
    #[inline]
    fn settle(
        &mut self,
        request: &Request,
        (sender, decision): (&Fact, &Decision),
        info: &RequestInfo,
        generation: &Generation,
    ) -> Option<Access> {
        let (verdict, tag_header) = (decision.verdict(), &generation.settings.tag_header);
        let mut action = access(verdict, tag_header, info.reference);
        let is_followed = request.headers_follow || !request.instance.is_empty();
        let admission = match &sender.value {
            Value::Address(sender)
                if is_followed
                    && !request.is_after_recipients
                    && !matches!(action, Some(Access::Refuse(_))) =>
            {
                let (splitter, treatment) = (&mut self.smtp.splitter, Treatment::of(verdict));
                self.shared.admit(splitter, sender, treatment, request.headers_follow, info)
            }
            _ => Admission::Taken,
        };
        let is_unsplit = admission == Admission::TakenThoughDifferent && !request.headers_follow;
        if admission == Admission::Postponed || is_unsplit && self.keeps_apart(sender) {
            return Some(Access::Refuse(postponement(info)));
        } else if is_unsplit {
            self.shared.report_split(info, SplitStep::Failed, Some("too many of them differ"));
            action = verdict
                .hit()
                .map(|hit| fallback_access(Action::Tag, hit, tag_header, info.reference));
        }
        if matches!(action, Some(Access::Hold(_) | Access::Discard(_)))
            && self.smtp.withheld.len() <= MAX_POSTPONED
        {
            self.smtp.withheld.extend(info.recipients.iter().map(|it| it.clone().into_owned()));
        }
        let unsplit = is_unsplit.then_some(Action::Tag);
        self.shared.report(&RequestInfo { unsplit, ..*info }, decision);
        let is_anyone_named = !generation.lists.requirements().by_recipient.is_empty()
            || !generation.settings.site.exempt.recipients.is_empty();
        let may_differ = is_anyone_named && !request.is_after_recipients;
        match action {
            // Postfix asks for each recipient, and would add the header each time.
            Some(Access::Prepend { .. }) if std::mem::replace(&mut self.smtp.is_tagged, true) => {
                None
            }
            Some(Access::Discard(_)) if may_differ && !request.instance.is_empty() => {
                Some(Access::FilterToDiscard)
            }
            action => action,
        }
    }

    /// Whether a recipient is postponed past the connection's share of 452s, since it would join a
    /// message that is held or discarded. Postfix may then hang up, so on the retry those who were
    /// taken go last. Failing that, the hold queue is better than retries that never end.
    fn keeps_apart(&self, sender: &Fact) -> bool {
        let SmtpSession { splitter, withheld, .. } = &self.smtp;
        let (Value::Address(sender), Some(taken), [_, ..]) =
            (&sender.value, splitter.taken, &withheld[..])
        else {
            return false;
        };
        self.shared.splits.put_last(sender, withheld, taken)
            || taken == Treatment::of_action(Action::Discard)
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

async fn add_body(
    transaction: &mut Transaction,
    request: &Request<'_>,
    client: Client<'_>,
    shared: &Shared,
) {
    if !request.is_body_cut {
        transaction.end_headers(client, shared).await;
    }
    if transaction.reads_body() {
        for encoded in &request.body {
            match data_encoding::BASE64_MIME.decode(encoded.trim_ascii()) {
                Ok(chunk) => transaction.add_body(&chunk).await,
                Err(_) => transaction.message.overrun = Some(Overrun::Encoding),
            }
        }
    }
}
