//! One SMTP connection to smtpd.

use data_encoding::BASE64;

use super::event::{Event, Phase, Ticket};
use super::message::Message;
use super::policy::{self, Reply};
use super::{Effects, Question};

#[derive(Default)]
pub struct Client {
    address: String,
    name: Vec<u8>,
    reverse_name: Vec<u8>,
    helo: Vec<u8>,
    user: Vec<u8>,
    /// What the daemon asked to have sent back.
    turns: String,
    transaction: Transaction,
}

#[derive(Default)]
struct Transaction {
    sender: Vec<u8>,
    queue_id: Vec<u8>,
    recipients: Vec<Vec<u8>>,
    /// The RCPT command that waits for the daemon.
    waiting: Option<Ticket>,
    message: Message,
}

impl Client {
    pub fn handle(&mut self, event: Event, tag_header: &str, effects: &mut Effects) {
        match event {
            Event::Connected { address, reverse_name, is_confirmed } => {
                // Mail from this machine has no client.
                if address.is_some() {
                    self.name = if is_confirmed { reverse_name } else { b"unknown" }.into();
                    self.reverse_name = reverse_name.into();
                }
                self.address = address.map(|address| address.to_string()).unwrap_or_default();
            }
            Event::Identified { helo } => self.helo = helo.into(),
            Event::LoggedIn { user } => self.user = user.into(),
            Event::Disconnected => {}
            Event::Begun { queue_id } => self.transaction.queue_id = queue_id.into(),
            Event::RecipientAccepted(address) => self.transaction.recipients.push(address.into()),
            Event::Request(ticket, phase) => self.respond(ticket, phase, tag_header, effects),
        }
    }

    fn respond(&mut self, ticket: Ticket, phase: Phase, tag_header: &str, effects: &mut Effects) {
        let Effects { output, questions, .. } = effects;
        match phase {
            Phase::Sender(sender) => {
                self.transaction = Transaction { sender: sender.into(), ..Transaction::default() };
                ticket.put_result(None, output);
            }
            Phase::Recipient(recipient) => {
                self.transaction.waiting = Some(ticket);
                questions.push(self.question(ticket, b"RCPT", &[("recipient", recipient)]));
            }
            Phase::DataLine(line) => {
                let message = &mut self.transaction.message;
                if let Some(content) = message.take_line(ticket, line, tag_header, output) {
                    let [header, body] =
                        [&content.header, &content.body].map(|it| BASE64.encode(it));
                    let recipients = self.transaction.recipients.join(&b',');
                    let mut own =
                        vec![("recipients", &recipients[..]), ("headers", header.as_bytes())];
                    if self.transaction.message.wants_body {
                        own.push(("body", body.as_bytes()));
                        own.extend(content.is_cut.then_some(("body_is_cut", &b"yes"[..])));
                    }
                    questions.push(self.question(ticket, b"END-OF-MESSAGE", &own));
                }
            }
            Phase::Commit => {
                let refusal = std::mem::take(&mut self.transaction).message.into_refusal();
                ticket.put_result(refusal.as_deref(), output);
            }
            Phase::Other => ticket.put_result(None, output),
        }
    }

    fn question(&self, ticket: Ticket, state: &[u8], own: &[(&str, &[u8])]) -> Question {
        let count = self.transaction.recipients.len().to_string();
        let shared = [
            ("protocol_state", state),
            ("sender", &self.transaction.sender),
            ("client_address", self.address.as_bytes()),
            ("client_name", &self.name),
            ("reverse_client_name", &self.reverse_name),
            ("helo_name", &self.helo),
            ("sasl_username", &self.user),
            ("headers_follow", b"yes"),
            ("turns", self.turns.as_bytes()),
            ("recipient_count", count.as_bytes()),
            ("queue_id", &self.transaction.queue_id),
        ];
        let request = policy::request(shared.into_iter().chain(own.iter().copied()));
        Question { client: ticket.client, request }
    }

    /// Only a refusal counts at RCPT. The sender is judged again with the header.
    pub fn resume(&mut self, reply: Reply, tag_header: &str, effects: &mut Effects) {
        let transaction = &mut self.transaction;
        match transaction.waiting.take() {
            Some(ticket) => {
                transaction.message.wants_body |= reply.wants_body;
                ticket.put_result(reply.refusal.as_deref(), &mut effects.output);
            }
            None => transaction.message.resume(&reply, tag_header, &mut effects.output),
        }
        self.turns = reply.turns.unwrap_or(std::mem::take(&mut self.turns));
    }
}
