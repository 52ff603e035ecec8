//! What an administrator asks `explain`: an address, a message, or a line from a bounce or a log.

use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::LazyLock;

use mail_parser::MessageParser;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::recorded::{OpenHistory, RecallError, RecordedMail};
use crate::address::{Address, Key};
use crate::entry::Field;
use crate::history::references_in;
use crate::list::without_typeset_quotes;
use crate::mail::{Enclosure, Excerpt, Fact, Value, enclosed_mails, is_forward_subject};
use crate::text::{decoded, lossy, regex};

/// How much of a message is searched for enclosed mails.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// How much of a message is searched for a ref. A bounce gives that before the mail that it
/// returns.
pub const MAX_BOUNCE_BYTES: usize = 1 << 20;
const MAX_MAILS: usize = 50;
/// How many forwards of a forward are followed.
const MAX_FORWARDS: usize = 4;
const MAX_SHOWN_CHARS: usize = 80;

static SMTP_REPLY: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^(?:[^"<]*\s)?[45][0-9]{2}[ -].*@"#));
static HEADER_LINE: LazyLock<Regex> = LazyLock::new(|| regex(r"^[\w-]+:(?:\s|<)"));
/// The parts of an envelope, as Postfix and Sendmail log them or an SMTP client sends them.
static LOGGED_PART: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)(?:^|\s)(from|f|to|helo|mail from)(?:=|: ?)<([^<>]*)>"));
/// Exim's line for a mail that has arrived.
static EXIM_ARRIVAL: LazyLock<Regex> = LazyLock::new(|| regex(r"\s<= (\S+@\S+)"));
static EXIM_CLIENT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\bH=([\w.-]+ )?(?:\(([^()\s]+)\) )?\[([0-9a-fA-F.:]+)\]"));
/// What stands before an address in a log line or a policy request.
static ATTRIBUTE_NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)^(address|sender|from|recipient|to|sasl_username|sasl_sender)="));
static LOGGED_CLIENT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:\bfrom |\bclient=)([\w.-]+)\[([0-9a-fA-F.:]+)\]"));
static NAME_AND_ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^(?:"[^"]*"|[^<>@"]*?)\s*<([^<>]+@[^<>]+)>$"#));
static QUOTED_TEXT: LazyLock<Regex> = LazyLock::new(|| regex(r#""(?:[^"\\]|\\(?s:.))*""#));

/// What a question is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    /// An envelope sender, a domain, a client's address, or any value after its field's prefix.
    Address(String),
    /// A saved message, and after it the mails that it encloses.
    Message(Vec<MailExcerpt>),
    /// The mail of a stored hit.
    Recorded(RecordedMail),
}

/// A message, or one of the mails in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MailExcerpt {
    pub title: MailTitle,
    pub excerpt: Excerpt,
}

/// The sender and subject of a mail, by which the asker tells the mails of one message apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MailTitle {
    /// `None` for the outer message.
    pub enclosure: Option<Enclosure>,
    /// The author. It and the subject are empty if the mail lacks them.
    pub from: String,
    pub subject: String,
}

/// What the asker knows of the mail besides the input. It overrides what the input shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    pub recipient: Option<String>,
    pub client: Option<IpAddr>,
    /// The client's confirmed host name.
    pub client_name: Option<String>,
    pub helo: Option<String>,
    /// The position of the mail to judge in [`Input::Message`].
    pub mail: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    #[serde(flatten)]
    pub input: Input,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Debug, thiserror::Error)]
pub enum QuestionError {
    #[error(
        "{0:?} is neither an address nor a domain; write user@example.com, example.com, <>, an IP address, or a field and its value, such as link:example.com"
    )]
    NoAddress(String),
    #[error(
        "the message names no sender; give it with its headers, as \"show source\" or \"save as\" does"
    )]
    NoSender,
    #[error(
        "the quoted mail shows no sender's address; ask for that mail to be forwarded as an attachment"
    )]
    NoQuotedSender,
    #[error("the message holds no mail number {0}; the message itself is number 0")]
    NoSuchMail(usize),
    #[error(transparent)]
    Recall(#[from] RecallError),
    #[error(
        "the attached mail is an Outlook .msg file, which cannot be read; ask for it as an .eml file"
    )]
    OutlookFile,
    #[error("{0}; ask about single addresses")]
    TooLarge(String),
    #[error("the message cannot be read: {0}")]
    Read(#[from] io::Error),
}

impl Question {
    /// Reads typed or pasted text as a value, a message, a log line or an SMTP reply.
    pub fn of_text(
        text: &str,
        details: Details,
        history: OpenHistory,
    ) -> Result<Self, QuestionError> {
        let text = text.trim();
        let input = if Field::split_prefix(text).is_some() && !text.contains('\n') {
            Input::Address(text.into())
        } else if text.contains('\n') && !SMTP_REPLY.is_match(text) && !is_one_address(text) {
            let first_logged = text.lines().find_map(|line| Self::of_log_line(line, &details));
            match first_logged.filter(|_| !text.lines().any(|line| HEADER_LINE.is_match(line))) {
                Some(question) if references_in(text).is_empty() => return Ok(question),
                _ => return Self::of_message(text.as_bytes(), details, history),
            }
        } else if !references_in(text).is_empty() {
            match RecordedMail::find(history, text) {
                Ok(mail) => Input::Recorded(mail),
                // The hit has expired, and the line may still show the envelope.
                Err(error) => return Self::of_log_line(text, &details).ok_or(error.into()),
            }
        } else if HEADER_LINE.is_match(text) && !SMTP_REPLY.is_match(text) && !text.contains("=<") {
            return Self::of_message(text.as_bytes(), details, history);
        } else if let Some(question) = Self::of_log_line(text, &details) {
            return Ok(question);
        } else if SMTP_REPLY.is_match(text) {
            Input::Recorded(RecordedMail::find(history, text)?)
        } else {
            Input::Address(pasted_address(text)?)
        };
        Ok(Self { input, details })
    }

    /// Reads a saved message. If it quotes the ref of a stored hit, the question is about that hit.
    pub fn of_message(
        message: impl Read,
        details: Details,
        history: OpenHistory,
    ) -> Result<Self, QuestionError> {
        let (mut message, mut start) = (decoded(message), Vec::new());
        message.by_ref().take(MAX_SEARCHED_BYTES).read_to_end(&mut start)?;
        let excerpt = Excerpt::read(start.chain(message), true)?;
        let mut mails = vec![MailExcerpt { title: MailTitle::of(None, &start), excerpt }];

        let text = lossy(&start[..start.len().min(MAX_BOUNCE_BYTES)]);
        if details.mail.is_none() && !references_in(&text).is_empty() {
            match RecordedMail::find(history, &text) {
                Ok(mut mail) => {
                    mail.hit.is_from_message = !mails[0].title.from.is_empty();
                    return Ok(Self { input: Input::Recorded(mail), details });
                }
                // The text is part of a reply or a log, and holds nothing else to judge.
                Err(error)
                    if mails[0].title.from.is_empty() && enclosed_mails(&start).is_empty() =>
                {
                    return Err(error.into());
                }
                // Any mail may speak of a "ref" with ten digits.
                Err(_) => {}
            }
        }
        add_enclosed(&start, MAX_FORWARDS, &mut mails)?;
        Ok(Self { input: Input::Message(mails), details })
    }

    /// The envelope that a line of a mail server's log shows, if it shows a sender.
    fn of_log_line(line: &str, given: &Details) -> Option<Self> {
        let part = |names: &[&str]| {
            let mut parts = LOGGED_PART.captures_iter(line).map(|it| it.extract().1);
            let found = parts.find(|[name, _]| names.contains(&&*name.to_ascii_lowercase()));
            found.map(|[_, value]| value.to_owned())
        };
        let arrived = || Some(EXIM_ARRIVAL.captures(line)?[1].to_owned());
        let input =
            Input::Address(format!("<{}>", part(&["from", "f", "mail from"]).or_else(arrived)?));
        let mut details = given.clone();
        details.recipient = details.recipient.or_else(|| part(&["to"]));
        details.helo = details.helo.or_else(|| part(&["helo"]));
        if let Some(client) = LOGGED_CLIENT.captures(line).filter(|_| given.client.is_none()) {
            details.client = client[2].parse().ok();
            details.client_name.get_or_insert(client[1].into());
        } else if let Some(client) = EXIM_CLIENT.captures(line).filter(|_| given.client.is_none()) {
            let [name, helo] =
                [1, 2].map(|at| client.get(at).map(|it| it.as_str().trim().to_owned()));
            details.client = client[3].parse().ok();
            details.helo = details.helo.or(helo).or(name.clone());
            details.client_name = details.client_name.or(name);
        }
        Some(Self { input, details })
    }
}

/// Adds the mails that a message encloses. An enclosed forward comes after the mails in it.
fn add_enclosed(message: &[u8], forwards: usize, mails: &mut Vec<MailExcerpt>) -> io::Result<()> {
    for mail in enclosed_mails(message) {
        let title = MailTitle::of(Some(mail.enclosure), &mail.raw);
        if forwards > 0 && is_forward_subject(&title.subject) {
            add_enclosed(&mail.raw, forwards - 1, mails)?;
        }
        if mails.len() == MAX_MAILS {
            break;
        }
        mails.push(MailExcerpt { title, excerpt: Excerpt::read(&*mail.raw, true)? });
    }
    Ok(())
}

impl MailTitle {
    fn of(enclosure: Option<Enclosure>, raw: &[u8]) -> Self {
        let start = raw.trim_ascii_start();
        let start = [&start[..start.len().min(MAX_BOUNCE_BYTES)], b"\n"].concat();
        let header = MessageParser::new().parse_headers(&start);
        let author = header.as_ref().and_then(|it| it.from()?.first());
        let from = author.and_then(|it| it.address().or(it.name()));
        // The topmost subject, as in `learn`.
        let subject = header.as_ref().and_then(|it| it.header_values("Subject").next()?.as_text());
        let [from, subject] = [from, subject].map(|text| shown(text.unwrap_or_default()));
        Self { enclosure, from, subject }
    }
}

/// Cuts a text to the length that is shown.
fn shown(text: &str) -> String {
    match text.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Whether the text can be a single address: outside quotes, it has no blanks or separators.
fn is_one_address(text: &str) -> bool {
    let bare = text.strip_prefix('<').and_then(|it| it.strip_suffix('>')).unwrap_or(text);
    let unquoted = QUOTED_TEXT.replace_all(bare, "q");
    // A source route, `@relay:user@domain`, and an address literal, `user@[IPv6:…]`, have colons.
    let mailbox = unquoted.strip_prefix('@').and_then(|it| it.split_once(':')).map(|it| it.1);
    let mailbox = mailbox.unwrap_or(&unquoted).split("@[").next().unwrap_or_default();
    !unquoted.contains(char::is_whitespace)
        && !mailbox.contains([',', ';', ':', '<', '>', '(', ')', '"'])
}

/// The value to ask about, without the name or `mailto:` that was pasted with it.
fn pasted_address(text: &str) -> Result<String, QuestionError> {
    let text = without_typeset_quotes(text);
    let text = &text[ATTRIBUTE_NAME.find(text).map_or(0, |it| it.end())..];
    let named = NAME_AND_ADDRESS.captures(text).filter(|_| !text.starts_with('<'));
    let value = named.map_or(text, |it| it.extract::<1>().1[0]);
    let link = value.trim_start_matches('<').split_at_checked("mailto:".len());
    let value = match link.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("mailto:")) {
        Some((_, link)) => {
            percent_decode_str(link.split(['?', '>']).next().unwrap_or(link)).decode_utf8_lossy()
        }
        None => value.into(),
    };
    let is_sound = match Fact::typed(&value) {
        Fact { field: Field::Sender, value: Value::Address(address), .. } => {
            is_one_address(&value) && has_sound_domain(&address)
        }
        _ => true,
    };
    if is_sound { Ok(value.into()) } else { Err(QuestionError::NoAddress(shown(text))) }
}

fn has_sound_domain(address: &Address) -> bool {
    let domain = address.domain();
    domain.is_empty() || domain.starts_with('[') || Key::domain(domain).is_ok()
}

/// The fact that an [`Input::Address`] names.
pub(super) fn typed_fact(text: &str) -> Result<Fact<'_>, QuestionError> {
    match Fact::typed(text) {
        Fact { value: Value::Address(_), field: Field::Sender, .. }
            if !text.contains(['@', '!', '%']) && text != "<>" =>
        {
            Err(QuestionError::NoAddress(shown(text)))
        }
        fact => Ok(fact),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(text: &str) -> Result<Question, QuestionError> {
        Question::of_text(text, Details::default(), &|| Err(io::Error::other("history")))
    }

    #[test]
    fn an_address_is_taken_out_of_what_was_pasted_around_it() {
        for (text, address) in [
            ("mailto:a%2Bb@x.test?subject=Hi", "a+b@x.test"),
            ("<MAILTO:a@x.test>", "a@x.test"),
            ("Doe, Jane <a@x.test>", "a@x.test"),
            ("\"b@y.test\" <mailto:a@x.test>", "a@x.test"),
            ("MAIL FROM:<a@x.test> SIZE=100", "<a@x.test>"),
            ("\"a 550 b\"@x.test", "\"a 550 b\"@x.test"),
            ("a@[IPv6:2001:db8::1]", "a@[IPv6:2001:db8::1]"),
            ("2001:db8::1", "2001:db8::1"),
            ("subject:550 off @ ref 0123456789", "subject:550 off @ ref 0123456789"),
        ] {
            assert_eq!(ask(text).unwrap().input, Input::Address(address.into()), "{text}");
        }
    }

    #[test]
    fn text_that_is_no_address_is_refused() {
        for text in
            ["please block a@x.test", "a@x.test, b@y.test", "a@x.test;", "a@x..test", "to:a@x.test"]
        {
            assert!(matches!(ask(text), Err(QuestionError::NoAddress(_))), "{text}");
        }
    }

    #[test]
    fn a_reply_is_sought_in_the_history_and_a_log_line_gives_its_envelope() {
        for text in ["550 5.7.1 Sender a@x.test is blocked", "Error: no (ref 0123456789)"] {
            assert!(
                matches!(ask(text), Err(QuestionError::Recall(RecallError::History(_)))),
                "{text}"
            );
        }
        let line = "NOQUEUE: reject: RCPT from mx.x.test[192.0.2.7]: 554 5.7.1 <a@x.test>: No; \
                    from=<a@x.test> to=<b@y.test> proto=ESMTP helo=<pc>";
        let details = Details {
            recipient: Some("b@y.test".into()),
            client: "192.0.2.7".parse().ok(),
            client_name: Some("mx.x.test".into()),
            helo: Some("pc".into()),
            mail: None,
        };
        let wanted = Question { input: Input::Address("<a@x.test>".into()), details };
        assert_eq!(ask(line).unwrap(), wanted);
    }
}
