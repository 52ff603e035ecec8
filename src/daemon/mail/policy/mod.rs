//! Policy delegation: for one recipient as Postfix asks, or for a whole message with its headers.

mod message;

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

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
use crate::mail::{Check, Client, Fact, Mail, Value};
use crate::protocol::access::Access;
use crate::protocol::policy::{self, Answer, BodyEvent, Request};
use crate::protocol::{Malformed, ip_address};
use crate::scan::ByteSet;
use crate::split::{Admission, MAX_POSTPONED, Splitter};
use crate::text::lossy;
use crate::verdict::{Decision, Origin, Outcome, Reference, SmtpReply};
use crate::verify::Prover;
use message::MessageRequest;

/// The longest recipient whose route is followed: twice the longest command that Postfix reads.
const MAX_ROUTED_BYTES: usize = 4096;

pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    let policy =
        Policy { shared: &shared, smtp: SmtpSession::default(), seen_bytes: 0, message: None };
    converse(connection, policy).await;
}

struct Policy<'a> {
    shared: &'a Shared,
    smtp: SmtpSession,
    /// How many bytes of the input were not enough for the decoder's last call.
    seen_bytes: usize,
    /// The request whose body is still arriving.
    message: Option<Box<MessageRequest>>,
}

/// The SMTP client that a request tells of.
struct SmtpClient<'a> {
    address: Option<IpAddr>,
    /// The confirmed, reverse and HELO names. A name that is not known is empty.
    names: [Cow<'a, str>; 3],
    is_authenticated: bool,
}

impl<'a> SmtpClient<'a> {
    #[inline]
    fn of(request: &Request<'a>) -> Self {
        Self {
            address: ip_address(request.client_address),
            names: [request.client_name, request.reverse_client_name, request.helo_name].map(lossy),
            is_authenticated: !request.sasl_username.is_empty(),
        }
    }

    fn into_owned(self) -> SmtpClient<'static> {
        let Self { address, names, is_authenticated } = self;
        SmtpClient { address, names: names.map(|name| name.into_owned().into()), is_authenticated }
    }

    #[inline]
    fn borrowed(&self) -> Client<'_> {
        let Self { address, is_authenticated, .. } = *self;
        let [name, reverse_name, helo] =
            self.names.each_ref().map(|name| (!name.is_empty()).then_some(&**name));
        Client { address, name, reverse_name, helo, is_authenticated }
    }
}

/// The SMTP connection that Postfix last asked about. Each of its processes serves one at a time.
#[derive(Default)]
struct SmtpSession {
    /// The client's address and port.
    client: (Option<IpAddr>, Vec<u8>),
    /// Postfix's ID for the current transaction.
    instance: Vec<u8>,
    splitter: Splitter,
    /// An earlier recipient's answer has added the tag header.
    is_tagged: bool,
    /// The first recipients for whom Postfix holds or discards the message. That cannot be undone.
    withheld: Vec<Address<'static>>,
    /// Kept if SPF got no answer, so that the next recipient does not wait for it again.
    prover: Option<Box<Prover>>,
}

impl SmtpSession {
    /// Starts afresh if the request is about another transaction or another SMTP connection.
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
        let seen = std::mem::replace(&mut self.seen_bytes, input.len());
        if let Some(message) = self.message.take() {
            return Box::pin(self.continue_message(message, seen, input, output)).await;
        }
        let Some((request, length)) = policy::decode_after(seen, input)? else {
            return Ok(Progress::NeedsMore);
        };
        self.seen_bytes = 0;
        match &request {
            Some(request) if request.is_for_whole_message() => {
                Box::pin(self.begin_message(request, output)).await;
            }
            Some(request) => self.check_recipient(request).await.encode(output),
            None => {}
        }
        Ok(Progress::Took(length))
    }

    fn refuse(&mut self, _: Malformed, output: &mut Vec<u8>) {
        Answer::from(Access::Refuse(SmtpReply::unknown(Reference::random()))).encode(output);
    }

    fn is_in_message(&self) -> bool {
        self.message.is_some()
    }

    fn held_bytes(&self) -> usize {
        let of_message = self.message.as_ref().map_or(0, |message| message.held_bytes());
        self.smtp.instance.capacity() + self.smtp.client.1.capacity() + of_message
    }
}

impl Policy<'_> {
    /// Answers a request about a whole message, unless its body goes on.
    async fn begin_message(&mut self, request: &Request<'_>, output: &mut Vec<u8>) {
        let mut message = MessageRequest::begin(request, self.shared).await;
        if request.is_unfinished {
            self.message = Some(message);
        } else {
            message.finish(self.shared).await.encode(output);
        }
    }

    /// Takes the next piece of a long request, and answers at its end.
    async fn continue_message(
        &mut self,
        mut message: Box<MessageRequest>,
        seen: usize,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> Result<Progress, Malformed> {
        let Some((event, length)) = message.decoder.decode(seen, input)? else {
            self.message = Some(message);
            return Ok(Progress::NeedsMore);
        };
        self.seen_bytes = 0;
        match event {
            BodyEvent::Piece(base64) => message.add_body(base64).await,
            BodyEvent::IsCut(is_cut) => message.is_body_cut = is_cut,
            BodyEvent::EndOfRequest => message.finish(self.shared).await.encode(output),
        }
        self.message = (event != BodyEvent::EndOfRequest).then_some(message);
        Ok(Progress::Took(length))
    }

    /// Judges the envelope for one recipient.
    async fn check_recipient(&mut self, request: &Request<'_>) -> Answer {
        if request.is_outside_message {
            return Answer::default();
        }
        let client = SmtpClient::of(request);
        let (address, client) = (client.address, client.borrowed());
        let info = RequestInfo {
            client: address,
            queue_id: request.queue_id,
            transaction: request.transaction_id(),
            ..RequestInfo::new(Protocol::Policy)
        };
        let [sender, recipient] = [request.sender, request.recipient].map(lossy);
        let (sender, recipient) = (sender_address(&sender), recipient_address(&recipient));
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
        let action = self.action_for(request, (&facts[0], &decision), &info, &generation);
        let needs = generation.lists.requirements();
        let wants_body =
            request.headers_follow && (needs.stage() == Stage::Body || needs.signatures);
        Answer {
            action,
            turns: request.headers_follow.then(|| self.smtp.splitter.to_string()),
            wants_body,
        }
    }

    /// Chooses and reports the action for one recipient. Postfix applies all but a refusal to the
    /// whole message, so recipients who differ must not share a message.
    #[inline]
    fn action_for(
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
        if admission == Admission::Postponed || is_unsplit && self.must_postpone(sender) {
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
        // The request for the whole message finds the same hits again, and reports them then.
        let is_reported_later = request.headers_follow
            && !matches!(action, Some(Access::Refuse(_)))
            && !decision.findings.iter().any(|finding| finding.outcome == Outcome::Pending);
        if is_reported_later {
            self.shared.count_answer(info, verdict);
        } else {
            let unsplit = is_unsplit.then_some(Action::Tag);
            self.shared.report(&RequestInfo { unsplit, ..*info }, decision);
        }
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

    /// Whether a recipient gets a 452 past the connection's limit, since it would join a message
    /// that is held or discarded. Postfix may then hang up, so on the retry those who were taken go
    /// last. If that cannot be noted, the hold queue is better than retries that never end.
    fn must_postpone(&self, sender: &Fact) -> bool {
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

#[inline]
fn sender_address(text: &str) -> Address<'_> {
    as_delivered(without_route(text))
}

/// Returns `None` if the request names no recipient.
#[inline]
fn recipient_address(text: &str) -> Option<Address<'_>> {
    (!text.is_empty()).then(|| as_delivered(last_hop(text)))
}

/// Parses an address as Postfix does on delivery, when it removes another layer of quotes and
/// comments from the domain.
fn as_delivered(text: &str) -> Address<'_> {
    let address = Address::from_unquoted(text);
    let domain = address.domain();
    if has_host_name_characters(domain) {
        return address;
    }
    let before_domain = &address.parsed()[..address.parsed().len() - domain.len()];
    Address::parse(&[before_domain, &domain.replace(['\\', '"'], "")].concat()).into_owned()
}

/// Drops a source route or an empty domain, which Postfix does only after it has asked.
fn without_route(mut address: &str) -> &str {
    while let Some((_, rest)) = address.strip_prefix('@').and_then(|route| route.split_once(':'))
        && !rest.is_empty()
    {
        address = rest;
    }
    address.strip_suffix('@').filter(|rest| rest.contains('@')).unwrap_or(address)
}

/// The address that gets the mail for `user%host@here`, `host!user@here` or `"user@host"@here`.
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
