//! The milter: the envelope's verdict comes at RCPT, and the message's at the end of its headers.

mod transaction;

use std::net::IpAddr;
use std::sync::Arc;

use crate::catalog::{Generation, Series};
use crate::daemon::Shared;
use crate::daemon::net::{Connection, Progress, Session, converse};
use crate::protocol::milter::{self, Event, Macros, Options, Response, Wanted};
use crate::protocol::{Malformed, ip_address};
use crate::verdict::{Reference, SmtpReply};
use transaction::Transaction;

type Text = smallvec::SmallVec<[u8; 64]>;

/// Longer values of macros and HELO are neither addresses nor host names.
const MAX_TEXT_BYTES: usize = 4096;

pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    let series = shared.catalog.series();
    let link = Link { shared: &shared, series, options: Options::NONE, client: Client::default() };
    converse(connection, Milter { link, stage: Stage::Unnegotiated }).await;
}

struct Milter<'a> {
    link: Link<'a>,
    stage: Stage,
}

/// What outlasts a message.
struct Link<'a> {
    shared: &'a Shared,
    /// Its sets need no event that `options` have waived.
    series: Arc<Series>,
    options: Options,
    client: Client,
}

/// What the mail server has told about its SMTP client and the current message.
#[derive(Default)]
struct Client {
    ip: Option<IpAddr>,
    helo: Text,
    is_authenticated: bool,
    /// The mail came through sendmail(1), where a refused recipient would jam the queue.
    is_local: bool,
    /// The sender as the mail server has understood it.
    resolved_sender: Text,
    resolved_recipient: Text,
    queue_id: Text,
}

enum Stage {
    Unnegotiated,
    BeforeMail,
    /// A message is judged by the same lists from start to end.
    Open(Box<Transaction>, Arc<Generation>),
    /// The verdict is known, and these packets wait for the end of the message.
    Editing(Vec<u8>),
    /// The verdict is out. Stalwart goes on sending events after an accept.
    Closed,
}

fn wanted(loaded: &Generation) -> Wanted {
    Wanted { helo: loaded.needs_helo(), headers: loaded.needs_headers() }
}

fn text(value: &[u8]) -> Text {
    Text::from_slice(&value[..value.len().min(MAX_TEXT_BYTES)])
}

impl Client {
    fn learn(&mut self, macros: Macros) {
        if macros.are_for_mail() {
            self.is_authenticated = false;
            self.resolved_sender.clear();
            self.queue_id.clear();
        }
        for (name, value) in macros.iter() {
            match name {
                b"i" => self.queue_id = text(value),
                b"auth_authen" => self.is_authenticated = !value.is_empty(),
                b"client_addr" => self.ip = ip_address(value).or(self.ip),
                b"daemon_port" => self.is_local = value == b"0",
                b"mail_addr" => self.resolved_sender = text(value),
                b"rcpt_addr" => self.resolved_recipient = text(value),
                _ => {}
            }
        }
    }
}

impl Session for Milter<'_> {
    /// The headers of a message arrive together.
    const INPUT_BYTES: usize = 4096;

    async fn answer(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, Malformed> {
        let Some((event, length)) = milter::decode(input)? else { return Ok(Progress::NeedsMore) };
        let (link, start) = (&mut self.link, output.len());
        match (event, &mut self.stage) {
            (Event::Quit, _) => return Ok(Progress::Finished),
            (Event::Negotiate(offer), _) => {
                link.options = offer.agree(wanted(&link.series.latest()))?;
                Response::Negotiate(link.options).encode(output);
                self.stage = Stage::BeforeMail;
            }
            (_, Stage::Unnegotiated) => return Err(Malformed::Expected("milter negotiation")),
            (Event::Macros(macros), _) => link.client.learn(macros),
            (Event::Connect(address), _) => {
                link.client.ip = address.map(|address| address.ip());
                link.client.is_local =
                    address.is_some_and(|it| it.port() == 0 && it.ip().is_loopback());
            }
            (Event::Helo(name), _) => link.client.helo = text(name),
            (Event::Mail(sender), _) => self.begin(sender),
            (Event::Abort, _) => self.abandon(),
            (Event::NextClient, _) => {
                self.abandon();
                self.link.client = Client::default();
            }
            (Event::Recipient(typed), Stage::Open(open, loaded)) => {
                let resolved = std::mem::take(&mut link.client.resolved_recipient);
                if let Some(next) = open.recipient(typed, &resolved, link, loaded, output).await {
                    self.stage = next;
                }
            }
            (Event::Header { name, value }, Stage::Open(open, loaded)) => {
                open.header(name, value, loaded)
            }
            (Event::EndOfHeaders | Event::EndOfMessage, Stage::Open(open, loaded)) => {
                self.stage = open.conclude(link, loaded, output).await;
            }
            (Event::Body, _) if link.options.may_skip() => Response::Skip.encode(output),
            _ => {}
        }
        if output.len() == start && self.link.options.wants_reply(&event) {
            self.go_on(event, output);
        }
        Ok(Progress::Took(length))
    }

    fn refuse(&mut self, _: Malformed, output: &mut Vec<u8>) {
        if !matches!(self.stage, Stage::Unnegotiated) {
            Response::Refuse(&SmtpReply::unknown(Reference::random())).encode(output);
        }
    }

    fn is_in_message(&self) -> bool {
        !matches!(self.stage, Stage::Closed)
    }

    fn held_bytes(&self) -> usize {
        match &self.stage {
            Stage::Editing(packets) => packets.len(),
            _ => 0,
        }
    }
}

impl Milter<'_> {
    fn begin(&mut self, sender: &[u8]) {
        self.abandon();
        let link = &mut self.link;
        let series = link.shared.catalog.series();
        let mut loaded = series.latest();
        // A set that needs events which were waived has to wait for the next connection.
        if link.options.provides(wanted(&loaded)) {
            link.series = series;
        } else {
            loaded = link.series.latest();
        }
        self.stage = Stage::Open(Transaction::new(sender, &link.client.resolved_sender), loaded);
        link.client.resolved_sender.clear();
    }

    fn abandon(&mut self) {
        if let Stage::Open(open, _) = &self.stage {
            open.report_unfinished(&self.link);
        }
        self.stage = Stage::Closed;
    }

    /// Answers an event that has brought no verdict.
    fn go_on(&mut self, event: Event, output: &mut Vec<u8>) {
        match (event, &self.stage) {
            (Event::EndOfMessage, Stage::Editing(packets)) => {
                output.extend_from_slice(packets);
                self.stage = Stage::Closed;
                Response::Accept.encode(output);
            }
            (Event::EndOfMessage, _) => Response::Accept.encode(output),
            _ => Response::Continue.encode(output),
        }
    }
}

impl Drop for Milter<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
