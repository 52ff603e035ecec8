//! Stalwart's way of asking, as its source has it: a connection for each recipient and one for the
//! message. Each repeats the conversation so far, and ends at the first refusal.

use super::*;
use crate::support::connect;
use crate::support::milter::{Handled, Milter, STALWART};

const OTHER: &str = "other@example.org";
const POSTMASTER: &str = "postmaster@example.org";
/// A mailing list of [`OTHER`] and [`USER`].
const TEAM: &str = "team@example.org";
/// Stands in a message for a byte that is not valid UTF-8.
const LATIN_1: char = '\x01';

/// One SMTP transaction at Stalwart, with the stages `rcpt` and `data`.
struct Session<'a> {
    daemon: &'a Daemon,
    client: &'a str,
    /// In ASCII, so that it can be part of a text.
    port: String,
    helo: &'a str,
    reverse_name: Option<&'a str>,
    sender: &'a str,
    recipients: Vec<&'a str>,
}

impl<'a> Session<'a> {
    fn new(daemon: &'a Daemon, sender: &'a str) -> Self {
        let port = (0..2).map(|_| fastrand::alphanumeric()).collect();
        let (client, helo) = ("192.0.2.7", "client.test");
        Self { daemon, client, port, helo, reverse_name: None, sender, recipients: Vec::new() }
    }

    /// Returns the refusal, if there is one. A list is expanded after the milter has been asked.
    fn rcpt(&mut self, recipient: &'a str) -> Option<String> {
        self.recipients.push(recipient);
        let refusal = Some(self.ask(None).verdict).filter(|verdict| verdict != "accept");
        if refusal.is_some() || recipient == TEAM {
            self.recipients.pop();
        }
        if refusal.is_none() && recipient == TEAM {
            self.recipients.extend([OTHER, USER]);
        }
        refusal
    }

    fn data(&self, message: &str) -> Handled {
        self.ask(Some(message))
    }

    /// It goes on after an accept, and sends the whole message as the body.
    fn ask(&self, message: Option<&str>) -> Handled {
        let Self { client, port, helo, reverse_name, sender, .. } = self;
        let mut milter = Milter::new(connect(&self.daemon.socket("milter")), STALWART);
        let name = reverse_name.unwrap_or("unknown");
        milter.write(
            b'D',
            format!("C{{client_addr}}\0{client}\0{{client_ptr}}\0{name}\0").as_bytes(),
        );
        let mut events = vec![
            (b'C', format!("{}\x004{port}{client}\0", reverse_name.unwrap_or(helo))),
            (b'H', format!("{helo}\0")),
            (b'M', format!("<{sender}>\0")),
        ];
        events.extend(self.recipients.iter().map(|recipient| (b'R', format!("<{recipient}>\0"))));
        if let Some(message) = message {
            let headers = message.lines().map_while(|line| line.split_once(": "));
            events.push((b'T', String::new()));
            let headers =
                headers.map(|it| [it.0, it.1].map(|it| if it.contains(LATIN_1) { "" } else { it }));
            events.extend(headers.map(|[name, value]| (b'L', format!("{name}\0{value}\0"))));
            let whole = message.replace('\n', "\r\n");
            events.push((b'N', String::new()));
            let chunks = whole.as_bytes().chunks(65_535);
            events.extend(chunks.map(|it| (b'B', String::from_utf8_lossy(it).into())));
            events.push((b'E', String::new()));
        }
        let mut handled = Handled::default();
        let mut verdicts = events.into_iter().filter_map(|(letter, payload)| {
            let bytes = payload.bytes().map(|byte| if byte == LATIN_1 as u8 { 0xE9 } else { byte });
            milter.event(letter, &bytes.collect::<Vec<_>>(), &mut handled)
        });
        let verdict = verdicts.find(|verdict| verdict != "accept").unwrap_or("accept".into());
        Handled { verdict, ..handled }
    }
}

fn serve_stalwart() -> Daemon {
    serve_with(&snippet("mail-servers#stalwart", "milter").replace("8891", "0"))
}

#[test]
fn each_stage_gets_its_verdict_on_a_connection_of_its_own() {
    let daemon = serve_stalwart();
    let mut listed = Session::new(&daemon, LISTED);
    assert_eq!(listed.rcpt(POSTMASTER), None);
    assert_reply(&listed.rcpt(USER).unwrap(), "550 5.7.1");
    assert_eq!(listed.data("Subject: hello\n\ntext\n").verdict, "accept");

    let near = |client| Session { client, ..Session::new(&daemon, "near@example.net") }.rcpt(USER);
    assert!(near("192.0.2.7").is_none() && near("198.51.100.7").is_some());

    let after_data = |sender, message| {
        let mut session = Session::new(&daemon, sender);
        assert_eq!(session.rcpt(USER), None);
        session.data(message)
    };
    assert!(after_data(CLEAN, "From: spammer@example.net\n\n").is_rejected());
    let tagged = after_data(CLEAN, "From: suspect@example.net\n\n");
    assert_says(&tagged.edits.concat(), &["X-Bloomgate listed; list=suspect"]);
    // At the RCPT stage Stalwart would drop the recipient, and then find none at DATA.
    assert_eq!(after_data("dropped@example.net", "Subject: hello\n\n").verdict, "discard");
}

#[test]
fn one_members_block_refuses_neither_the_list_nor_the_next_recipient() {
    let daemon = serve_stalwart();
    let (sender, message) = ("ex@example.net", "Subject: hello\n\ntext\n");
    for recipients in [&[TEAM][..], &[TEAM, "cy@example.org"], &["cy@example.org", TEAM]] {
        let mut session = Session::new(&daemon, sender);
        recipients.iter().for_each(|recipient| assert_eq!(session.rcpt(recipient), None));
        let handled = session.data(message);
        assert_eq!(handled.verdict, "accept");
        assert_eq!(handled.edits, ["h X-Bloomgate listed"]);
    }
    for pair in [[OTHER, USER], [USER, OTHER]] {
        let mut session = Session::new(&daemon, sender);
        assert_eq!(pair.map(|it| session.rcpt(it).is_some()), pair.map(|it| it == OTHER));
        let handled = session.data(message);
        assert_eq!((&*handled.verdict, handled.edits.len()), ("accept", 0));
    }
}

#[test]
fn a_percent_sign_is_not_doubled() {
    let reply = Session::new(&serve_stalwart(), "a%b@spam.example.com").rcpt(USER).unwrap();
    assert_says(&reply, &["Sender <a%b@spam.example.com> is blocked"]);
}

#[test]
fn a_name_that_the_client_has_chosen_can_block_it_but_not_allow_it() {
    let lines = "client:dyn.example.net\nclient:good.example OK\nhelo:good.example";
    let daemon = Site::blocking(lines, "").serve(&["milter"]);
    let is_refused = |helo, reverse_name| {
        Session { helo, reverse_name, ..Session::new(&daemon, CLEAN) }.rcpt(USER).is_some()
    };
    assert!(is_refused("good.example", None));
    assert!(is_refused("good.example", Some("good.example")));
    assert!(is_refused("client.test", Some("pc.dyn.example.net")));
    assert!(!is_refused("pc.dyn.example.net", None));
}

#[test]
fn the_headers_that_come_again_are_not_read_as_the_body() {
    let daemon = serve_stalwart();
    let session = Session { recipients: vec![USER], ..Session::new(&daemon, CLEAN) };
    let link = data_encoding::BASE64.encode(b"see http://shop.example/\n");
    let encoded = format!("Subject: hello\nContent-Transfer-Encoding: base64\n\n{link}\n");
    assert!(session.data(&encoded).is_rejected());
    assert_eq!(session.data("X-Mailer: http://shop.example/\n\ntext\n").verdict, "accept");
}

#[test]
fn a_header_that_comes_empty_is_read_from_the_raw_message() {
    let senders_only = Site::blocking(LISTED, "").serve(&["milter"]);
    let all_fields = serve_stalwart();
    let send = |daemon, message: &str| {
        Session { recipients: vec![USER], ..Session::new(daemon, CLEAN) }.data(message).verdict
    };
    let from = |address| format!("From: Ren{LATIN_1} <{address}>\n");
    let padding = format!("X-Padding: {}\n", "x".repeat(988)).repeat(100);
    for daemon in [&senders_only, &all_fields] {
        for before in ["", "To: u\n", &format!("X{LATIN_1}: y\n"), &padding] {
            for after in ["", "\ntext\n"] {
                assert_reply(
                    &send(daemon, &format!("{before}{}{after}", from(LISTED))),
                    "550 5.7.1",
                );
            }
        }
        assert_eq!(
            send(daemon, &format!("Reply-To: \n{}\n{}", from(CLEAN), from(LISTED))),
            "accept"
        );
    }
    assert_reply(&send(&all_fields, &format!("Subject: act now {LATIN_1}\n\ntext\n")), "550 5.7.1");
    let link = data_encoding::BASE64.encode(b"see http://shop.example/\n");
    let encoding = format!("Content-Transfer-Encoding: base64 ({LATIN_1})\n");
    assert_reply(&send(&all_fields, &format!("{padding}{encoding}\n{link}\n")), "550 5.7.1");
}
