//! The milter: events become a transaction, and its replies become packets.

use std::net::IpAddr;
use std::sync::Arc;

use super::stalwart::Stalwart;
use super::transaction::{RecipientReply, Splitting, Transaction};
use crate::address::Address;
use crate::catalog::{Generation, GenerationSeries};
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::net::{Connection, Progress, Session, converse};
use crate::daemon::request::RequestInfo;
use crate::entry::Field;
use crate::mail::{Client, Value};
use crate::protocol::access::Access;
use crate::protocol::milter::{self, Edit, Event, Macros, Options, Response, Wanted};
use crate::protocol::{Malformed, ip_address};
use crate::scan::ByteSet;
use crate::split::Splitter;
use crate::text::lossy;
use crate::verdict::{Reference, SmtpReply};

/// Macros and the HELO name are cut at this length, which no address or host name reaches.
const MAX_TEXT_BYTES: usize = 4096;

pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    let (series, options) = (shared.catalog.series(), Options::NONE);
    let milter = Milter {
        shared: &shared,
        series,
        options,
        smtp: SmtpState::default(),
        splitter: Splitter::default(),
        stalwart: None,
        state: State::Unnegotiated,
    };
    converse(connection, milter).await;
}

struct Milter<'a> {
    shared: &'a Shared,
    /// The generations of lists that need no more events than were agreed in `options`.
    series: Arc<GenerationSeries>,
    options: Options,
    smtp: SmtpState,
    splitter: Splitter,
    stalwart: Option<Box<Stalwart>>,
    state: State,
}

/// What the mail server has said about its SMTP client and the current message. A text that it has
/// not sent is empty.
#[derive(Default)]
struct SmtpState {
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
    /// A random ID for the message, made at each MAIL.
    transaction: [u8; 8],
}

enum State {
    Unnegotiated,
    BeforeMail,
    Open(Box<Transaction>),
    /// The verdict is known, and these packets wait for the end of the message.
    Editing(Vec<u8>),
    /// The verdict is out. Stalwart goes on sending events after an accept.
    Closed,
}

/// The events that these lists need.
fn wanted(generation: &Generation) -> Wanted {
    let needs = generation.lists.requirements();
    Wanted {
        connect: needs.selection.fields.contains(Field::Client),
        helo: needs.helo || needs.signatures,
        signatures: needs.signatures,
        stage: needs.stage(),
        header_lines: needs.selection.fields.contains(Field::Header),
    }
}

/// Replaces a text, and keeps its allocation.
#[inline]
fn set(text: &mut String, value: &[u8]) {
    text.clear();
    text.push_str(&lossy(&value[..value.len().min(MAX_TEXT_BYTES)]));
}

impl SmtpState {
    fn read_macros(&mut self, macros: Macros) {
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
        let (queue_id, transaction) = (self.queue_id.as_bytes(), &self.transaction);
        RequestInfo {
            client: self.address,
            queue_id,
            transaction,
            ..RequestInfo::new(Protocol::Milter)
        }
    }
}

impl Session for Milter<'_> {
    /// The headers of a message arrive together.
    const INPUT_BYTES: usize = 4096;

    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some((event, length)) = milter::decode(input)? else { return Ok(Progress::NeedsMore) };
        let (start, wants_reply) = (output.len(), self.options.wants_reply(&event));
        let lacks_headers = self.stalwart.as_ref().is_some_and(|it| it.lacks_headers());
        match (event, &mut self.state) {
            (Event::Quit, _) => return Ok(Progress::Finished),
            (Event::Negotiate(offer), _) => {
                self.options = offer.agree(wanted(&self.series.latest()))?;
                Response::Negotiate(self.options).encode(output);
                self.stalwart = offer.is_stalwarts().then(Box::default);
                self.state = State::BeforeMail;
            }
            (_, State::Unnegotiated) => return Err(Malformed::Expected("milter negotiation")),
            (Event::Macros(macros), _) => self.smtp.read_macros(macros),
            (Event::Connect { name, address }, _) => {
                match &mut self.stalwart {
                    // Ignore Stalwart's name for the client, which is not confirmed and may be the HELO.
                    Some(stalwart) => stalwart.client = address,
                    None => set(&mut self.smtp.name, name),
                }
                self.smtp.address = address.map(|address| address.ip());
                self.smtp.is_local =
                    address.is_some_and(|it| it.port() == 0 && it.ip().is_loopback());
            }
            (Event::Helo(name), _) => set(&mut self.smtp.helo, name),
            (Event::Mail(sender), _) => self.begin(sender),
            (Event::Abort, _) => self.abandon(),
            (Event::NextClient, _) => {
                self.abandon();
                self.smtp = SmtpState::default();
                self.splitter = Splitter::default();
            }
            (Event::Recipient(typed), State::Open(open)) => {
                let (text, smtp) = (lossy(typed), &self.smtp);
                let recipient = actual_recipient(&text, &smtp.resolved_recipient);
                let may_refuse =
                    !smtp.is_local && self.stalwart.as_ref().is_none_or(|it| it.is_next_new());
                let reply = if may_refuse {
                    let splitter = self.stalwart.is_none().then_some(&mut self.splitter);
                    open.check_recipient(
                        recipient,
                        smtp.client(),
                        splitter,
                        smtp.info(),
                        self.shared,
                    )
                    .await
                } else {
                    open.message.add_recipient(recipient);
                    RecipientReply::Continue
                };
                if let (Some(stalwart), RecipientReply::Continue) = (&mut self.stalwart, &reply) {
                    stalwart.accept(typed, &self.shared.stalwart);
                }
                match reply {
                    RecipientReply::Continue => {}
                    RecipientReply::Refuse(reply) => self.write_refusal(&reply, output),
                    RecipientReply::AcceptMessage => {
                        Response::Accept.encode(output);
                        self.state = State::Closed;
                    }
                }
                self.smtp.resolved_recipient.clear();
            }
            (Event::Header { name, value }, State::Open(open)) => {
                let is_intact = self.stalwart.as_mut().is_none_or(|it| it.note_header(name, value));
                if is_intact {
                    add_header(open, name, value, self.options);
                }
            }
            (Event::EndOfHeaders, State::Open(_)) if lacks_headers && self.options.sends_body() => {
            }
            (Event::EndOfHeaders, State::Open(open)) => {
                end_headers(open, self.stalwart.as_deref_mut(), &self.smtp, self.shared).await;
                if wants_reply && !open.reads_body() {
                    self.conclude(output).await;
                }
            }
            (Event::Body(chunk), State::Open(open)) if lacks_headers || open.reads_body() => {
                let body = self.stalwart.as_mut().map_or(chunk, |it| it.body_in(chunk));
                if lacks_headers && self.stalwart.as_ref().is_some_and(|it| it.is_in_body()) {
                    end_headers(open, self.stalwart.as_deref_mut(), &self.smtp, self.shared).await;
                }
                // The link scanner takes its first chunk for the end of the headers.
                if !body.is_empty() {
                    open.add_body(body).await;
                }
            }
            (Event::Body(_), _) if wants_reply && self.options.may_skip() => {
                Response::Skip.encode(output)
            }
            (Event::EndOfMessage(chunk), State::Open(open)) => {
                if lacks_headers {
                    end_headers(open, self.stalwart.as_deref_mut(), &self.smtp, self.shared).await;
                }
                open.add_body(chunk).await;
                self.conclude(output).await;
            }
            _ => {}
        }
        if output.len() == start && wants_reply {
            self.reply_without_verdict(event, output);
        }
        Ok(Progress::Took(length))
    }

    fn refuse(&mut self, _: Malformed, output: &mut Vec<u8>) {
        if !matches!(self.state, State::Unnegotiated) {
            self.write_refusal(&SmtpReply::unknown(Reference::random()), output);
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
    /// Opens a transaction. The mail server may read the sender otherwise than bloomgate does, so
    /// both readings are judged.
    fn begin(&mut self, typed: &[u8]) {
        self.abandon();
        self.smtp.transaction = fastrand::u64(..).to_ne_bytes();
        self.stalwart.iter_mut().for_each(|it| it.begin(typed, &self.shared.stalwart));
        let series = self.shared.catalog.series();
        let mut generation = series.latest();
        // Lists that need events which were waived have to wait for the next connection.
        if self.options.provides(wanted(&generation)) {
            self.series = series;
        } else {
            generation = self.series.latest();
        }
        let mut open = Box::new(Transaction::new(generation));
        let (typed, resolved) = (lossy(typed), &self.smtp.resolved_sender);
        open.add_sender(Address::parse(&typed));
        if without_brackets(&typed) != resolved && resolved.contains('@') {
            let resolved = Address::parse(resolved);
            let mut known = open.message.facts.iter().map(|fact| &fact.value);
            if !known.any(|it| matches!(it, Value::Address(it) if it.parsed() == resolved.parsed()))
            {
                open.add_sender(resolved);
            }
        }
        self.smtp.resolved_sender.clear();
        self.splitter.taken = None;
        self.state = State::Open(open);
    }

    /// Writes the verdict, unless edits must come first.
    async fn conclude(&mut self, output: &mut Vec<u8>) {
        let State::Open(mut open) = std::mem::replace(&mut self.state, State::Closed) else {
            return;
        };
        let (smtp, info) = (&self.smtp, self.smtp.info());
        self.stalwart.iter().for_each(|stalwart| stalwart.end(&self.shared.stalwart));
        let splitting = if smtp.is_local || self.stalwart.is_some() {
            Splitting::Impossible
        } else if self.splitter.is_exhausted_by_others(open.postponed_count()) {
            Splitting::OnAnotherConnection
        } else {
            Splitting::Possible
        };
        match open.conclude(smtp.client(), splitting, info, self.shared).await {
            Some(Access::Refuse(reply)) => self.write_refusal(&reply, output),
            Some(Access::Discard(_)) => Response::Discard.encode(output),
            access => match edits(&open, access, self.options) {
                Ok(packets) if packets.is_empty() => Response::Accept.encode(output),
                Ok(packets) => self.state = State::Editing(packets),
                Err(edit) => {
                    let cause = format!("the mail server does not let this milter {edit}");
                    self.shared.report_unchecked(&info, "deferred", &cause);
                    self.write_refusal(&SmtpReply::unknown(info.reference), output);
                }
            },
        }
    }

    fn write_refusal(&self, reply: &SmtpReply, output: &mut Vec<u8>) {
        match self.stalwart {
            Some(_) => Response::RefuseVerbatim(reply).encode(output),
            None => Response::Refuse(reply).encode(output),
        }
    }

    /// Ends a transaction that got no verdict.
    fn abandon(&mut self) {
        if let State::Open(open) = &self.state {
            open.report_unfinished(self.smtp.info(), self.shared);
        }
        self.state = State::Closed;
    }

    /// Answers "continue". At the end of the message it sends any edits, and accepts.
    fn reply_without_verdict(&mut self, event: Event, output: &mut Vec<u8>) {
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

/// Adds a header. If the lists see headers as they were sent, it puts back the blank that the mail
/// server has dropped after the colon. Nearly all mail has exactly one.
#[inline]
fn add_header(transaction: &mut Transaction, name: &[u8], value: &[u8], options: Options) {
    let needs = transaction.requirements();
    let needs_raw_lines = needs.signatures || needs.selection.fields.contains(Field::Header);
    if needs_raw_lines && !options.keeps_blanks() && !value.starts_with(b" ") {
        transaction.add_header(name, &[b" ", value].concat());
    } else {
        transaction.add_header(name, value);
    }
}

/// Completes the headers, and lets the transaction find out whether it needs the body.
async fn end_headers(
    transaction: &mut Transaction,
    stalwart: Option<&mut Stalwart>,
    smtp: &SmtpState,
    shared: &Shared,
) {
    if let Some(stalwart) = stalwart {
        stalwart.restore_headers(transaction);
    }
    if transaction.requirements().signatures {
        Box::pin(transaction.end_headers(smtp.client(), shared)).await;
    }
}

/// The packets that change the message, or the change that the mail server does not allow.
fn edits(
    transaction: &Transaction,
    access: Option<Access>,
    options: Options,
) -> Result<Vec<u8>, Edit> {
    let mut packets = Vec::new();
    let mut add = |edit, response: Response| {
        options.allows(edit).then(|| response.encode(&mut packets)).ok_or(edit)
    };
    let name = &transaction.generation.settings.tag_header;
    // Last first, since mail servers differ on whether a removed header still counts.
    for index in (1..=transaction.forged_tags).rev() {
        add(Edit::ChangeHeader, Response::RemoveHeader { name, index })?;
    }
    match &access {
        Some(Access::Prepend { name, value }) => {
            let value = &[if options.keeps_blanks() { " " } else { "" }, value].concat();
            add(Edit::AddHeader, Response::AddHeader { name, value })?
        }
        Some(Access::Hold(reason)) => add(Edit::Quarantine, Response::Quarantine(reason))?,
        _ => {}
    }
    Ok(packets)
}

fn without_brackets(typed: &str) -> &str {
    typed.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(typed)
}

/// The recipient who will get the mail.
///
/// Routes, groups and `%` let a client make one recipient look like another, and then the mail
/// server's reading counts. Otherwise it does not, since Sendmail's has aliases applied.
fn actual_recipient<'a>(typed: &'a str, resolved: &'a str) -> Address<'a> {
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
        return address;
    }
    match Address::parse(resolved) {
        other if resolved.contains('@') && other.parsed() != address.parsed() => other,
        _ => address,
    }
}
