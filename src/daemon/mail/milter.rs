//! The milter: events become a transaction, and its replies become packets.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use super::transaction::{MessageReply, RecipientReply, Transaction};
use crate::address::Address;
use crate::catalog::{Generation, Series};
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::net::{Connection, Progress, Session, converse};
use crate::daemon::report::{RequestInfo, log_unchecked};
use crate::entry::{Field, Stage};
use crate::mail::{Client, Value};
use crate::protocol::milter::{self, Edit, Event, Macros, Options, Response, Wanted};
use crate::protocol::{Malformed, ip_address};
use crate::scan::ByteSet;
use crate::text::lossy;
use crate::verdict::{Reference, SmtpReply};

/// Longer values of macros and HELO are neither addresses nor host names.
const MAX_TEXT_BYTES: usize = 4096;

pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    let (series, options) = (shared.catalog.series(), Options::NONE);
    let milter = Milter {
        shared: &shared,
        series,
        options,
        told: Told::default(),
        state: State::Unnegotiated,
    };
    converse(connection, milter).await;
}

struct Milter<'a> {
    shared: &'a Shared,
    /// The lists that need no more events than were agreed in `options`.
    series: Arc<Series>,
    options: Options,
    told: Told,
    state: State,
}

/// What the mail server has told about its SMTP client and the current message. An empty text was
/// not told.
#[derive(Default)]
struct Told {
    address: Option<IpAddr>,
    name: String,
    reverse_name: String,
    helo: String,
    is_authenticated: bool,
    /// The mail came through sendmail(1), where a refused recipient would jam the queue.
    is_local: bool,
    /// The sender as the mail server has understood it.
    resolved_sender: String,
    resolved_recipient: String,
    queue_id: String,
}

enum State {
    Unnegotiated,
    BeforeMail,
    Open(Box<Open>),
    /// The verdict is known, and these packets wait for the end of the message.
    Editing(Vec<u8>),
    /// The verdict is out. Stalwart goes on sending events after an accept.
    Closed,
}

struct Open {
    transaction: Transaction,
    /// The positions of recipients that the mail server might not find when told to remove them.
    unremovable: Vec<usize>,
}

fn wanted(generation: &Generation) -> Wanted {
    let needs = generation.lists.needs();
    Wanted {
        connect: needs.selection.fields.contains(Field::Client),
        helo: needs.helo,
        stage: needs.stage(),
    }
}

#[inline]
fn set(text: &mut String, value: &[u8]) {
    text.clear();
    text.push_str(&lossy(&value[..value.len().min(MAX_TEXT_BYTES)]));
}

impl Told {
    fn learn(&mut self, macros: Macros) {
        if macros.are_for_mail() {
            self.is_authenticated = false;
            self.resolved_sender.clear();
            self.queue_id.clear();
        }
        for (name, value) in macros.iter() {
            match name {
                b"i" => set(&mut self.queue_id, value),
                b"auth_authen" => self.is_authenticated = !value.is_empty(),
                b"client_addr" => self.address = ip_address(value).or(self.address),
                b"client_name" => set(&mut self.name, value),
                b"client_ptr" => set(&mut self.reverse_name, value),
                b"daemon_port" => self.is_local = value == b"0",
                b"mail_addr" => set(&mut self.resolved_sender, value),
                b"rcpt_addr" => set(&mut self.resolved_recipient, value),
                _ => {}
            }
        }
    }

    fn client(&self) -> Client<'_> {
        let [name, reverse_name, helo] = [&self.name, &self.reverse_name, &self.helo]
            .map(|it| (!it.is_empty()).then_some(it.as_str()));
        Client {
            address: self.address,
            name,
            reverse_name,
            helo,
            is_authenticated: self.is_authenticated,
        }
    }

    fn info(&self) -> RequestInfo<'_> {
        let queue_id = self.queue_id.as_bytes();
        RequestInfo { client: self.address, queue_id, ..RequestInfo::new(Protocol::Milter) }
    }
}

impl Session for Milter<'_> {
    /// The headers of a message arrive together.
    const INPUT_BYTES: usize = 4096;

    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some((event, length)) = milter::decode(input)? else { return Ok(Progress::NeedsMore) };
        let (start, wants_reply) = (output.len(), self.options.wants_reply(&event));
        match (event, &mut self.state) {
            (Event::Quit, _) => return Ok(Progress::Finished),
            (Event::Negotiate(offer), _) => {
                self.options = offer.agree(wanted(&self.series.latest()))?;
                Response::Negotiate(self.options).encode(output);
                self.state = State::BeforeMail;
            }
            (_, State::Unnegotiated) => return Err(Malformed::Expected("milter negotiation")),
            (Event::Macros(macros), _) => self.told.learn(macros),
            (Event::Connect { name, address }, _) => {
                set(&mut self.told.name, name);
                self.told.address = address.map(|address| address.ip());
                self.told.is_local =
                    address.is_some_and(|it| it.port() == 0 && it.ip().is_loopback());
            }
            (Event::Helo(name), _) => set(&mut self.told.helo, name),
            (Event::Mail(sender), _) => self.begin(sender),
            (Event::Abort, _) => self.abandon(),
            (Event::NextClient, _) => {
                self.abandon();
                self.told = Told::default();
            }
            (Event::Recipient(typed), State::Open(open)) => {
                match open.recipient(typed, &self.told, self.shared).await {
                    RecipientReply::Continue => {}
                    RecipientReply::Refuse(reply) => Response::Refuse(&reply).encode(output),
                    RecipientReply::AcceptMessage => {
                        Response::Accept.encode(output);
                        self.state = State::Closed;
                    }
                }
                self.told.resolved_recipient.clear();
            }
            (Event::Header { name, value }, State::Open(open)) => {
                open.transaction.add_header(name, value)
            }
            (Event::EndOfHeaders, State::Open(open)) if wants_reply && !open.reads_body() => {
                self.state = open.conclude(&self.told, self.options, self.shared, output).await;
            }
            (Event::Body(chunk), State::Open(open)) if open.reads_body() => {
                open.transaction.add_body(chunk)
            }
            (Event::Body(_), _) if wants_reply && self.options.may_skip() => {
                Response::Skip.encode(output)
            }
            (Event::EndOfMessage(chunk), State::Open(open)) => {
                open.transaction.add_body(chunk);
                self.state = open.conclude(&self.told, self.options, self.shared, output).await;
            }
            _ => {}
        }
        if output.len() == start && wants_reply {
            self.go_on(event, output);
        }
        Ok(Progress::Took(length))
    }

    fn refuse(&mut self, _: Malformed, output: &mut Vec<u8>) {
        if !matches!(self.state, State::Unnegotiated) {
            Response::Refuse(&SmtpReply::unknown(Reference::random())).encode(output);
        }
    }

    fn is_in_message(&self) -> bool {
        !matches!(self.state, State::Closed)
    }

    fn held_bytes(&self) -> usize {
        match &self.state {
            State::Editing(packets) => packets.len(),
            _ => 0,
        }
    }
}

impl Milter<'_> {
    /// The mail server may have made something else of the sender than we do, so both count.
    fn begin(&mut self, typed: &[u8]) {
        self.abandon();
        let series = self.shared.catalog.series();
        let mut generation = series.latest();
        // Lists that need events which were waived have to wait for the next connection.
        if self.options.provides(wanted(&generation)) {
            self.series = series;
        } else {
            generation = self.series.latest();
        }
        let mut open =
            Box::new(Open { transaction: Transaction::new(generation), unremovable: Vec::new() });
        let (typed, resolved) = (lossy(typed), &self.told.resolved_sender);
        open.transaction.add_sender(Address::parse(&typed));
        if without_brackets(&typed) != resolved && resolved.contains('@') {
            let resolved = Address::parse(resolved);
            let mut known = open.transaction.message.facts.iter().map(|fact| &fact.value);
            if !known.any(|it| matches!(it, Value::Address(it) if it.parsed() == resolved.parsed()))
            {
                open.transaction.add_sender(resolved);
            }
        }
        self.told.resolved_sender.clear();
        self.state = State::Open(open);
    }

    fn abandon(&mut self) {
        if let State::Open(open) = &self.state {
            open.transaction.report_unfinished(self.told.info(), self.shared);
        }
        self.state = State::Closed;
    }

    /// Answers an event that has brought no verdict.
    fn go_on(&mut self, event: Event, output: &mut Vec<u8>) {
        match (event, &self.state) {
            (Event::EndOfMessage(_), State::Editing(packets)) => {
                output.extend_from_slice(packets);
                self.state = State::Closed;
                Response::Accept.encode(output);
            }
            (Event::EndOfMessage(_), _) => Response::Accept.encode(output),
            _ => Response::Continue.encode(output),
        }
    }
}

impl Drop for Milter<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl Open {
    fn reads_body(&self) -> bool {
        self.transaction.needs().stage() == Stage::Body
    }

    async fn recipient(&mut self, typed: &[u8], told: &Told, shared: &Shared) -> RecipientReply {
        let typed = lossy(typed);
        let (recipient, is_removable) = true_recipient(&typed, &told.resolved_recipient);
        let position = self.transaction.message.recipients.len();
        self.unremovable.pop_if(|refused| *refused == position);
        // Bytes that are not UTF-8 have been replaced.
        if !is_removable || matches!(typed, Cow::Owned(_)) {
            self.unremovable.push(position);
        }
        if told.is_local {
            self.transaction.message.add_recipient(recipient);
            return RecipientReply::Continue;
        }
        self.transaction.check_recipient(recipient, told.client(), told.info(), shared).await
    }

    /// Writes the verdict, unless edits must come first.
    async fn conclude(
        &mut self,
        told: &Told,
        options: Options,
        shared: &Shared,
        output: &mut Vec<u8>,
    ) -> State {
        let info = told.info();
        match self.transaction.conclude(told.client(), info, shared).await {
            MessageReply::Refuse(reply) => Response::Refuse(&reply).encode(output),
            MessageReply::Discard(_) => Response::Discard.encode(output),
            MessageReply::Deliver { removed, tags, quarantine } => {
                match self.edits(&removed, &tags, quarantine.as_deref(), options) {
                    Ok(packets) if packets.is_empty() => Response::Accept.encode(output),
                    Ok(packets) => return State::Editing(packets),
                    Err(cause) => {
                        log_unchecked(&info, "deferred", &cause);
                        Response::Refuse(&SmtpReply::unknown(info.reference)).encode(output);
                    }
                }
            }
        }
        State::Closed
    }

    /// The packets that change the message, or why it cannot be changed.
    fn edits(
        &self,
        removed: &[usize],
        tags: &[String],
        quarantine: Option<&str>,
        options: Options,
    ) -> Result<Vec<u8>, String> {
        let (mut packets, transaction) = (Vec::new(), &self.transaction);
        let mut add = |edit, response: Response| {
            let added = options.allows(edit).then(|| response.encode(&mut packets));
            added.ok_or_else(|| format!("the mail server does not let this milter {edit}"))
        };
        let name = &transaction.generation.settings.tag_header;
        // Last first, since mail servers differ on whether a removed header still counts.
        for index in (1..=transaction.forged_tags).rev() {
            add(Edit::ChangeHeader, Response::RemoveHeader { name, index })?;
        }
        for value in tags {
            add(Edit::AddHeader, Response::AddHeader { name, value })?;
        }
        for &position in removed {
            let recipient = transaction.message.recipients[position].received();
            if self.unremovable.binary_search(&position).is_ok() {
                return Err(format!("{recipient} was given in a form that cannot be removed"));
            }
            add(Edit::RemoveRecipient, Response::RemoveRecipient(recipient.as_bytes()))?;
        }
        if let Some(reason) = quarantine {
            add(Edit::Quarantine, Response::Quarantine(reason))?;
        }
        Ok(packets)
    }
}

fn without_brackets(typed: &str) -> &str {
    typed.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(typed)
}

/// The recipient who will get the mail, and whether that text is sure to name it in a removal.
///
/// Routes, groups and `%` let a client make one recipient look like another, and then the mail
/// server's reading counts. Otherwise it does not, since Sendmail's has aliases applied.
fn true_recipient<'a>(typed: &'a str, resolved: &'a str) -> (Address<'a>, bool) {
    let address = Address::parse(typed);
    let bare = without_brackets(typed);
    // The first range holds `!` and `"`, and the third `:`, `;` and `<`.
    const PUNCTUATION: ByteSet = ByteSet::of(&[
        b' '..=b'"',
        b'('..=b')',
        b':'..=b'<',
        b'\t'..=b'\t',
        b'%'..=b'%',
        b','..=b',',
        b'>'..=b'>',
        b'@'..=b'@',
        b'\\'..=b'\\',
    ]);
    if PUNCTUATION.positions(bare.as_bytes()).map(|at| bare.as_bytes()[at]).eq(*b"@") {
        return (address, true);
    }
    match Address::parse(resolved) {
        other if resolved.contains('@') && other.parsed() != address.parsed() => (other, false),
        _ => (address, !bare.contains([':', ';', ',', '<', '>'])),
    }
}
