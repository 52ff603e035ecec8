//! The mail server's side of the milter protocol, written apart from the daemon's codec.

use std::collections::HashMap;
use std::io::{Read, Write};

use super::Stream;

/// The version, actions and protocol flags of the option negotiation.
pub type Offer = [u32; 3];

pub const POSTFIX: Offer = [6, 0x1FF, 0x1F_FFFF];
pub const STALWART: Offer = [6, 0xFF, 0x42];

/// Each event's letter, the flag that turns the event off, and the flag that turns its reply off.
const EVENTS: [(u8, u32, u32); 9] = [
    (b'C', 0x1, 0x1000),
    (b'H', 0x2, 0x2000),
    (b'M', 0x4, 0x4000),
    (b'R', 0x8, 0x8000),
    (b'T', 0x200, 0x1_0000),
    (b'L', 0x20, 0x80),
    (b'N', 0x40, 0x4_0000),
    (b'B', 0x10, 0x8_0000),
    (b'E', 0, 0),
];

const LEADING_SPACE: u32 = 0x10_0000;
const BODY_CHUNK: usize = 65_535;

#[derive(Clone, Copy)]
pub struct Mail<'a> {
    /// The sender as typed after `MAIL FROM:`.
    pub sender: &'a str,
    pub recipients: &'a [&'a str],
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a str,
    pub client: &'a str,
    /// The client's confirmed name, or `unknown`.
    pub host: &'a str,
    /// The client's reverse name, where that is not confirmed.
    pub reverse: Option<&'a str>,
    pub helo: &'a str,
    pub login: Option<&'a str>,
}

impl<'a> Mail<'a> {
    pub fn from(sender: &'a str) -> Self {
        Self {
            sender,
            recipients: &["<user@rcpt.test>"],
            headers: &[],
            body: "text\r\n",
            client: "192.0.2.7",
            host: "client.test",
            reverse: None,
            helo: "client.test",
            login: None,
        }
    }

    fn connect_event(&self) -> String {
        let Self { client, host, .. } = *self;
        let name = if host == "unknown" { format!("[{client}]") } else { host.into() };
        let family = if client.contains(':') { '6' } else { '4' };
        format!("{name}\0{family}\x10\x10{client}\0")
    }

    /// The value that Postfix gives a macro about the client. `None` for other macros.
    fn client_macro(&self, name: &str) -> Option<String> {
        let Self { client, host, .. } = *self;
        let reverse = self.reverse.unwrap_or(host);
        Some(match name {
            "{client_addr}" if client.contains(':') => format!("IPv6:{client}"),
            "{client_addr}" => client.into(),
            "{client_name}" => host.into(),
            "{client_ptr}" => reverse.into(),
            "{client_resolve}" if host != "unknown" => "OK".into(),
            "{client_resolve}" if reverse != host => "FORGED".into(),
            "{client_resolve}" => "FAIL".into(),
            "_" if reverse != host => format!("{reverse} [{client}] (may be forged)"),
            "_" => format!("{host} [{client}]"),
            _ => return None,
        })
    }
}

/// What the milter did to a message.
#[derive(Debug, Default, PartialEq)]
pub struct Handled {
    /// The reply for each recipient that was refused at RCPT.
    pub refused: Vec<String>,
    pub refused_positions: Vec<usize>,
    /// `accept`, `discard`, or the reply that refused the message or its last recipient.
    pub verdict: String,
    /// The changes to the message, each as its packet's letter and strings, joined by blanks.
    pub edits: Vec<String>,
    pub round_trips: usize,
}

impl Handled {
    pub fn is_rejected(&self) -> bool {
        self.verdict.starts_with("550 ")
    }
}

pub struct Milter {
    stream: Box<dyn Stream>,
    pub agreed: Offer,
    /// The names of the macros that the milter asked for, by stage.
    macros: HashMap<u32, String>,
    /// The letter of each event that has been sent.
    pub events: String,
    skips_body: bool,
    is_stalwart: bool,
}

impl Milter {
    pub fn new(stream: Box<dyn Stream>, offer: Offer) -> Self {
        let mut milter = Self {
            stream,
            agreed: offer,
            macros: HashMap::new(),
            events: String::new(),
            skips_body: false,
            is_stalwart: offer[..2] == STALWART[..2],
        };
        milter.write(b'O', offer.map(u32::to_be_bytes).as_flattened());
        let (letter, payload) = milter.read();
        assert_eq!(letter, b'O');
        milter.agreed = [0, 1, 2].map(|n| u32::from_be_bytes(payload.as_chunks().0[n]));
        let mut lists = &payload[12..];
        while let Some((stage, rest)) = lists.split_first_chunk() {
            let end = rest.iter().position(|byte| *byte == 0).unwrap();
            let names = String::from_utf8(rest[..end].into()).unwrap();
            milter.macros.insert(u32::from_be_bytes(*stage), names);
            lists = &rest[end + 1..];
        }
        milter
    }

    /// The client's macros that were asked for at a stage, as a packet holds them.
    fn client_macros(&self, stage: u32, mail: &Mail) -> String {
        let names = self.macros.get(&stage).into_iter().flat_map(|names| names.split(' '));
        names.filter_map(|name| Some(format!("{name}\0{}\0", mail.client_macro(name)?))).collect()
    }

    pub fn write(&mut self, letter: u8, payload: &[u8]) {
        let length = (payload.len() as u32 + 1).to_be_bytes();
        self.stream.write_all(&[&length[..], &[letter], payload].concat()).unwrap();
    }

    fn read(&mut self) -> (u8, Vec<u8>) {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).unwrap();
        let mut packet = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut packet).unwrap();
        (packet.remove(0), packet)
    }

    /// Sends an event as agreed. Returns a verdict, unless the milter wants to go on.
    pub fn event(&mut self, letter: u8, payload: &[u8], handled: &mut Handled) -> Option<String> {
        let &(_, no_event, no_reply) = EVENTS.iter().find(|event| event.0 == letter).unwrap();
        if self.agreed[2] & no_event != 0 || letter == b'B' && self.skips_body {
            return None;
        }
        self.write(letter, payload);
        self.events.push(letter.into());
        if self.agreed[2] & no_reply != 0 {
            return None;
        }
        handled.round_trips += 1;
        loop {
            let (answer, payload) = self.read();
            let text = String::from_utf8_lossy(&payload).replace('\0', " ").trim().to_owned();
            self.skips_body = (letter, answer) == (b'B', b's');
            match answer {
                b'c' | b's' => return None,
                b'a' => return Some("accept".into()),
                b'd' => return Some("discard".into()),
                b'y' if self.is_stalwart => return Some(text),
                b'y' => return Some(text.replace("%%", "%")),
                _ => assert_eq!(letter, b'E', "an edit before the end of the message"),
            }
            handled.edits.push(format!("{} {text}", answer as char));
        }
    }

    pub fn send(&mut self, mail: Mail) -> Handled {
        let envelope = self.send_envelope(mail);
        self.send_content(mail, envelope)
    }

    /// Sends the events from the connection to the last recipient. The verdict is left empty if the
    /// message goes on.
    pub fn send_envelope(&mut self, mail: Mail) -> Handled {
        let mut handled = Handled::default();
        let greeting = [(0, b'C', mail.connect_event()), (1, b'H', format!("{}\0", mail.helo))];
        for (stage, letter, payload) in greeting {
            let macros = self.client_macros(stage, &mail);
            if !macros.is_empty() {
                self.write(b'D', &[&[letter], macros.as_bytes()].concat());
            }
            assert_eq!(self.event(letter, payload.as_bytes(), &mut handled), None);
        }
        self.send_addresses(mail, handled)
    }

    /// Sends one more message on the same SMTP connection.
    pub fn send_next(&mut self, mail: Mail) -> Handled {
        let envelope = self.send_addresses(mail, Handled::default());
        self.send_content(mail, envelope)
    }

    fn send_addresses(&mut self, mail: Mail, mut handled: Handled) -> Handled {
        let mut macros = format!("M{}", self.client_macros(2, &mail));
        macros.extend(mail.login.map(|login| format!("{{auth_authen}}\0{login}\0")));
        self.write(b'D', macros.as_bytes());
        assert_eq!(self.event(b'M', format!("{}\0", mail.sender).as_bytes(), &mut handled), None);
        for (position, recipient) in mail.recipients.iter().enumerate() {
            match self.event(b'R', format!("{recipient}\0").as_bytes(), &mut handled) {
                Some(verdict) if verdict == "accept" => return Handled { verdict, ..handled },
                refusal => {
                    handled.refused_positions.extend(refusal.is_some().then_some(position));
                    handled.refused.extend(refusal);
                }
            }
        }
        if handled.refused.len() == mail.recipients.len() {
            handled.verdict = handled.refused.last().unwrap().clone();
        }
        handled
    }

    pub fn send_content(&mut self, mail: Mail, mut handled: Handled) -> Handled {
        if handled.verdict.is_empty() {
            self.write(b'D', b"Ti\0QUEUE1\0");
            self.skips_body = false;
            let blank = if self.agreed[2] & LEADING_SPACE != 0 { " " } else { "" };
            let data = (self.agreed[0] >= 4).then_some((b'T', Vec::new()));
            let headers = mail
                .headers
                .iter()
                .map(|(name, value)| (b'L', format!("{name}\0{blank}{value}\0").into()));
            let body = mail.body.as_bytes().chunks(BODY_CHUNK).map(|chunk| (b'B', chunk.into()));
            let events = data.into_iter().chain(headers).chain([(b'N', Vec::new())]).chain(body);
            let verdict = (events.chain([(b'E', Vec::new())]))
                .find_map(|(letter, payload)| self.event(letter, &payload, &mut handled));
            handled.verdict = verdict.expect("the end of a message gets a verdict");
        }
        self.write(b'A', b"");
        handled
    }
}
