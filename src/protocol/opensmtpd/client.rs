//! One SMTP connection to smtpd.

use super::event::{Event, Phase, Ticket};
use super::message::{Content, Message};
use super::policy::{self, Reply};
use super::{ClientId, Effects, Question};

#[derive(Default)]
pub struct Client {
    address: String,
    name: Vec<u8>,
    reverse_name: Vec<u8>,
    helo: Vec<u8>,
    user: Vec<u8>,
    /// The daemon's last `turns`, which goes back with the next request.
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
                let request = self.request(b"RCPT", &[("recipient", recipient)], &[]);
                questions.push(Question { client: ticket.client, request });
            }
            Phase::DataLine(line) => {
                let message = &mut self.transaction.message;
                let content = message.take_line(ticket, line, tag_header, output);
                questions.extend(content.map(|it| self.question_about(&it, ticket.client)));
            }
            Phase::Commit => {
                let refusal = std::mem::take(&mut self.transaction).message.into_refusal();
                ticket.put_result(refusal.as_deref(), output);
            }
            Phase::Other => ticket.put_result(None, output),
        }
    }

    fn question_about(&self, content: &Content, client: ClientId) -> Question {
        let recipients = self.transaction.recipients.join(&b',');
        let text = [("recipients", &recipients[..]), ("body_on_request", b"yes")];
        let mut binary = vec![("headers", &content.header[..])];
        binary.extend(content.body.as_deref().map(|body| ("body", body)));
        Question { client, request: self.request(b"END-OF-MESSAGE", &text, &binary) }
    }

    /// Encodes a request with what is known of the connection, and these further attributes.
    fn request(&self, state: &[u8], text: &[(&str, &[u8])], binary: &[(&str, &[u8])]) -> Vec<u8> {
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
        policy::request(&[&shared, text].concat(), binary)
    }

    /// Takes the daemon's reply. At RCPT only a refusal counts, since the sender is judged again
    /// with the header.
    pub fn resume(&mut self, id: ClientId, reply: Reply, tag_header: &str, effects: &mut Effects) {
        match self.transaction.waiting.take() {
            Some(ticket) => ticket.put_result(reply.refusal.as_deref(), &mut effects.output),
            None => {
                let content = self.message().resume(&reply, tag_header, &mut effects.output);
                effects.questions.extend(content.map(|it| self.question_about(&it, id)));
            }
        }
        if let Some(turns) = reply.turns {
            self.turns = turns;
        }
    }

    pub fn message(&mut self) -> &mut Message {
        &mut self.transaction.message
    }
}
