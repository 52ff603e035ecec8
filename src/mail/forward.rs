//! Finds the mails that a forward, an abuse report or a bounce encloses.

use std::borrow::Cow;
use std::sync::LazyLock;

use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::html::html_to_text;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::parsers::MessageStream;
use mail_parser::{MessageParser, MimeHeaders, PartType};
use memchr::memmem;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Headers;
use crate::text::regex;

const MAX_MULTIPART_DEPTH: usize = 8;
const MAX_PARTS: usize = 1000;
/// How many lines of a text are searched for a quoted header, which stands near the top.
const MAX_LINES_SEARCHED: usize = 2000;

/// Header names, each with the lower-case labels that mail readers give it when they quote a mail.
const LABELS: [(&str, &str); 5] = [
    (
        "From",
        "from|von|de|da|van|från|fra|od|lähettäjä|feladó|kimden|от|від|από|发件人|寄件者|差出人|보낸 사람|보낸사람|gönderen|mittente|nadawca|šalje|pošiljatelj|de la|expeditor|expeditorul|saatja|отправитель|відправник|від кого|odosielateľ|odesílatel|afsender|avsender|avsändare",
    ),
    (
        "Subject",
        "subject|betreff|objet|sujet|asunto|oggetto|assunto|onderwerp|ämne|emne|temat|předmět|aihe|tárgy|konu|тема|θέμα|主题|主旨|件名|제목",
    ),
    (
        "Date",
        "date|sent|datum|gesendet|envoyé|fecha|enviado|enviado el|enviada|enviada em|data|inviato|verzonden|skickat|sendt|dato|wysłano|odesláno|lähetetty|päivämäärä|dátum|tarih|дата|отправлено|发送时间|日期|送信日時|日付|날짜|보낸 날짜",
    ),
    (
        "To",
        "to|an|à|pour|para|a|aan|till|til|do|komu|vastaanottaja|címzett|kime|кому|προς|收件人|收件者|宛先|받는 사람|받는사람",
    ),
    ("Reply-To", "reply-to|antwort an|répondre à|responder a|rispondi a|antwoord aan"),
];

static FORWARD_SUBJECT: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)^\s*(\[[^\]]*\]\s*)*\[?(fwd?|wg|tr|rv|enc|i|doorst|vb|vs|vl|pd|ilt|İlt|转发|轉寄|転送|전달)\s*[:：]",
    )
});
static REPLY_SUBJECT: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)^\s*(\[[^\]]*\]\s*)*(re|aw|r|res|sv|antw|odp|ynt|回复|答复|回覆)\s*[:：]")
});
/// The line with which a mail reader announces a forwarded mail.
static FORWARD_LINE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        "(?i)forwarded|weitergeleitet|transféré|réexpédié|reenviado|encaminhad|inoltrato|doorgestuurd|vidarebefordrat|videresendt|przekazan|přeposlan|пересылаем|переслан|переадресован|ilet|proslije|redirec|preposlan|továbbít|välitet|转发|転送",
    )
});
/// The line with which Exim, qmail, Exchange or Sendmail announces a returned mail.
static BOUNCE_LINE: LazyLock<Regex> = LazyLock::new(|| {
    regex("(?i)is a copy of (the|your) message|original message (headers|follows)")
});
/// `Name: value`, also as `*Name:* value` and as the French `Name : value`.
static HEADER_LINE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^\*?(\pL[\pL\d-]*(?: \pL+)?)\s?[:：]\*?(?:\s+|$|\b{start}|<)"));
/// Outlook's `Name [mailto:address]` and `<address<mailto:address>>`.
static MAILTO: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)(?:<[^<>]*)?[<\[]mailto:([^<>\[\]\s]+)[>\]](?:\s*>)?"));
/// The one line in which Yahoo names a forwarded mail's author, or Outlook's `On …, "Name" <address> wrote:`.
static ATTRIBUTION: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"^(?:\s*-{3,}[^-]+-{3,}[^<>]*<([^<>\s]+@[^<>\s]+)>|[^<>]*\d[^<>]*<([^<>\s]+@[^<>\s]+)>[^<>]*:\s*$)"#,
    )
});
/// Outlook shows `Sender` and `From` in one line, with the author last.
static ON_BEHALF_OF: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)\*?\b(on behalf of|im auftrag von|de la part de|en nombre de|namens|per conto di)\b\*? ",
    )
});
static END_OF_HTML_LINE: LazyLock<Regex> = LazyLock::new(|| regex("(?i)</(div|tr)>"));

/// How a message encloses another mail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enclosure {
    /// The mail is a MIME part or an `.eml` file, with its own header.
    Attached,
    /// The mail is quoted in the text, as a rule with only the headers that a mail reader shows.
    Quoted,
    /// The mail is part of an abuse report (ARF).
    Reported,
    /// The mail is returned in a bounce.
    Returned,
    /// The mail is an Outlook `.msg` file, which cannot be read, so its text is left empty.
    Unreadable,
}

/// A mail inside another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnclosedMail {
    pub enclosure: Enclosure,
    /// The mail's text, as if it had been saved by itself.
    pub raw: Vec<u8>,
}

/// The mails that a saved or pasted message attaches or, if there are none, the first that it
/// quotes. Mails inside those are not sought.
///
/// A spam can enclose an innocent mail too, so a caller must say which mail it has used.
pub fn enclosed_mails(message: &[u8]) -> Vec<EnclosedMail> {
    let message = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message).trim_ascii_start();
    let Some(outer) = Part::parse(message).filter(|part| part.header.from().is_some()) else {
        // Text copied from a mail reader has no header of its own.
        return Vec::from_iter(quoted_mail(&String::from_utf8_lossy(message), "", false));
    };
    let mut contents = Contents::default();
    contents.gather(&outer, 0);
    let is_bounce = Headers::parse(&message[..message.len() - outer.body.len()]).is_bounce();
    if contents.mails.is_empty() && contents.has_outlook_file {
        return vec![EnclosedMail { enclosure: Enclosure::Unreadable, raw: Vec::new() }];
    } else if contents.mails.is_empty() {
        let subject = outer.header.subject().unwrap_or_default();
        let mut texts = contents.texts.into_iter().filter_map(decoded_text);
        return Vec::from_iter(texts.find_map(|text| quoted_mail(&text, subject, is_bounce)));
    }
    let enclosure = match outer.attribute("report-type") {
        Some(kind) if kind.eq_ignore_ascii_case("feedback-report") => Enclosure::Reported,
        _ if is_bounce => Enclosure::Returned,
        _ => Enclosure::Attached,
    };
    contents.mails.into_iter().map(|raw| EnclosedMail { enclosure, raw }).collect()
}

/// Whether a subject begins with `Fwd:`, in any common language.
pub fn is_forward_subject(subject: &str) -> bool {
    FORWARD_SUBJECT.is_match(subject)
}

/// A MIME part whose body is still encoded. `mail_parser` would decode every attachment, and
/// follow nested mails to any depth.
struct Part<'a> {
    raw: &'a [u8],
    header: mail_parser::Message<'a>,
    body: &'a [u8],
}

impl<'a> Part<'a> {
    fn parse(raw: &'a [u8]) -> Option<Self> {
        let (mut stream, parser) = (MessageStream::new(raw), MessageParser::new());
        stream.parse_headers(&parser, &mut Vec::new());
        let (header, body) = raw.split_at(stream.offset());
        Some(Self { raw, header: parser.parse_headers(header)?, body })
    }

    fn media_type(&self) -> Option<(&str, &str)> {
        self.header.content_type().map(|it| (it.ctype(), it.subtype().unwrap_or_default()))
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.header.content_type()?.attribute(name)
    }

    fn is_named(&self, extension: &str) -> bool {
        self.header.attachment_name().is_some_and(|it| it.to_ascii_lowercase().ends_with(extension))
    }

    fn is_mail(&self) -> bool {
        self.is_named(".eml")
            || matches!(
                self.media_type(),
                Some(("message", "rfc822" | "global" | "global-headers") | (_, "rfc822-headers"))
            )
    }

    fn decoded_body(&self) -> Option<Vec<u8>> {
        match self.header.content_transfer_encoding().map(str::to_ascii_lowercase).as_deref() {
            Some("base64") => base64_decode(self.body),
            Some("quoted-printable") => quoted_printable_decode(self.body),
            _ => Some(self.body.to_vec()),
        }
    }

    /// The parts of a multipart. The last may lack its closing line, as in a partial copy.
    fn children(&self) -> Vec<&'a [u8]> {
        let Some(boundary) = self.attribute("boundary") else { return Vec::new() };
        let (body, delimiter) = (self.body, format!("--{boundary}"));
        let is_whole_line = |&at: &usize| {
            let rest = &body[at + delimiter.len()..];
            (at == 0 || body[at - 1] == b'\n')
                && (rest.starts_with(b"--") || rest.first().is_none_or(u8::is_ascii_whitespace))
        };
        let starts = memmem::find_iter(body, &delimiter).filter(is_whole_line).take(MAX_PARTS);
        let starts: Vec<_> = starts.chain([body.len()]).collect();
        let parts = starts.windows(2).map(|pair| &body[pair[0] + delimiter.len()..pair[1]]);
        let parts = parts.take_while(|part| !part.starts_with(b"--"));
        parts.filter_map(|part| Some(&part[memchr::memchr(b'\n', part)? + 1..])).collect()
    }
}

/// The attached mails of a message, and its text parts with their headers.
#[derive(Default)]
struct Contents<'a> {
    mails: Vec<Vec<u8>>,
    texts: Vec<&'a [u8]>,
    has_outlook_file: bool,
}

impl<'a> Contents<'a> {
    /// Adds a part and, for a multipart, all parts in it.
    fn gather(&mut self, part: &Part<'a>, depth: usize) {
        match part.media_type() {
            _ if part.is_mail() => self.add_mail(part.decoded_body().unwrap_or_default()),
            Some(("multipart", subtype)) if depth < MAX_MULTIPART_DEPTH => {
                for raw in part.children() {
                    let has_header = !raw.starts_with(b"\n") && !raw.starts_with(b"\r\n");
                    match has_header.then(|| Part::parse(raw)).flatten() {
                        Some(child) => self.gather(&child, depth + 1),
                        None if subtype == "digest" => self.add_mail(raw.trim_ascii_start().into()),
                        None => self.texts.push(raw),
                    }
                }
            }
            None | Some(("text", "plain" | "html")) => self.texts.push(part.raw),
            Some((_, subtype)) => {
                self.has_outlook_file |= subtype == "vnd.ms-outlook" || part.is_named(".msg");
            }
        }
    }

    fn add_mail(&mut self, raw: Vec<u8>) {
        if !raw.trim_ascii().is_empty() && self.mails.len() < MAX_PARTS {
            self.mails.push(raw);
        }
    }
}

/// The text of a plain or HTML part, which comes with its headers.
fn decoded_text(part: &[u8]) -> Option<Cow<'_, str>> {
    if part.first()?.is_ascii_whitespace() {
        return Some(String::from_utf8_lossy(part));
    }
    match MessageParser::new().parse(part)?.parts.into_iter().next()?.body {
        PartType::Text(text) => Some(text),
        PartType::Html(html) => {
            Some(html_to_text(&END_OF_HTML_LINE.replace_all(&html, "<br>")).into())
        }
        _ => None,
    }
}

/// Finds the first mail that a text quotes, and rebuilds it with a header and a body.
fn quoted_mail(text: &str, outer_subject: &str, is_bounce: bool) -> Option<EnclosedMail> {
    let lines: Vec<_> = text.lines().take(MAX_LINES_SEARCHED).map(without_quote_marks).collect();
    let mut start = 0;
    while start < lines.len() {
        let (headers, length) = header_block(&lines[start..]);
        let has = |wanted: &str| headers.iter().any(|(name, _)| *name == wanted);
        let above = lines[..start].iter().rfind(|line| !line.trim().is_empty());
        let is_announced_by = |line: &Regex| above.is_some_and(|above| line.is_match(above));
        start += length.max(1);
        if !has("From") {
            continue;
        }
        let enclosure = if is_bounce || is_announced_by(&BOUNCE_LINE) {
            Enclosure::Returned
        } else if is_announced_by(&FORWARD_LINE)
            // Outlook quotes a mail in the same way in a forward and in a reply.
            || has("Subject") && (has("Date") || has("To")) && !REPLY_SUBJECT.is_match(outer_subject)
        {
            Enclosure::Quoted
        } else {
            continue;
        };
        let mut raw = String::new();
        for (name, value) in &headers {
            // `Content-` headers are dropped, since the text has been decoded already.
            if !name.to_ascii_lowercase().starts_with("content-") || has("Received") {
                let value = ON_BEHALF_OF
                    .split(value)
                    .filter(|it| *name == "From" && it.contains('@'))
                    .last()
                    .unwrap_or(value);
                raw.extend([name, ": ", MAILTO.replace_all(value, "<$1>").trim(), "\n"]);
            }
        }
        let body = text.lines().skip(start).map(without_quote_marks);
        raw.push('\n');
        raw.extend(body.skip_while(|line| line.trim().is_empty()).flat_map(|line| [line, "\n"]));
        return Some(EnclosedMail { enclosure, raw: raw.into_bytes() });
    }
    let attributed = |(at, line): (usize, &&str)| {
        let author = ATTRIBUTION.captures(line)?.iter().skip(1).flatten().next()?.as_str();
        let raw = || format!("From: <{author}>\n\n{}\n", lines[at + 1..].join("\n"));
        // A reply has such a line too, so something else must show that this is a forward.
        (is_forward_subject(outer_subject) || FORWARD_LINE.is_match(line))
            .then(|| EnclosedMail { enclosure: Enclosure::Quoted, raw: raw().into_bytes() })
    };
    lines.iter().enumerate().find_map(attributed)
}

fn without_quote_marks(mut line: &str) -> &str {
    while let Some(rest) = line.strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

/// The headers with which the lines begin, under their English names, and how many lines they take.
fn header_block<'a>(lines: &[&'a str]) -> (Vec<(&'a str, String)>, usize) {
    let (mut headers, mut length) = (Vec::<(_, String)>::new(), 0);
    for (at, line) in lines.iter().enumerate().take_while(|(_, line)| !line.trim().is_empty()) {
        match (header_line(line), headers.last_mut()) {
            (Some((name, value)), _) => headers.push((name, value.into())),
            // Mail readers wrap a long header without indenting it.
            (None, Some((_, value)))
                if line.starts_with([' ', '\t'])
                    || value.rfind('<') > value.rfind('>')
                    || lines.get(at + 1).is_some_and(|next| header_line(next).is_some()) =>
            {
                value.extend([if value.ends_with('<') { "" } else { " " }, line.trim()]);
            }
            (None, _) => break,
        }
        length = at + 1;
    }
    (headers, length)
}

/// Splits a quoted header line into its English name and its value.
fn header_line(line: &str) -> Option<(&str, &str)> {
    let found = HEADER_LINE.captures(line)?;
    let (label, end) = (found.get(1)?.as_str(), found.get(0)?.end());
    let value = line[end - usize::from(line[..end].ends_with('<'))..].trim();
    let lower = label.to_lowercase();
    match LABELS.iter().find(|(_, labels)| labels.split('|').any(|known| known == lower)) {
        Some((name, _)) => Some((name, value)),
        None if label.contains(' ') => None,
        None => Some((if label.is_ascii() { label } else { "X-Quoted" }, value)),
    }
}

#[cfg(test)]
mod tests {
    use data_encoding::BASE64_MIME;

    use super::Enclosure::*;
    use super::*;

    const COLLEAGUE: &str = "From: Ann <ann@own.test>\nSubject: Fwd: Prize\n";
    const SPAM: &str = "Return-Path: <b@bulk.test>\nFrom: Prize <win@spam.test>\nSubject: Prize\n\nhttp://a.test/\n";

    /// How each enclosed mail was found, and its author. CRLF must make no difference.
    #[track_caller]
    fn found(message: &str) -> Vec<(Enclosure, String)> {
        let read = |message: &str| -> Vec<_> {
            let author = |raw: &[u8]| {
                let parsed = MessageParser::new().parse(raw)?;
                Some(parsed.from()?.first()?.address()?.to_owned())
            };
            let mails = enclosed_mails(message.as_bytes()).into_iter();
            mails.map(|mail| (mail.enclosure, author(&mail.raw).unwrap_or_default())).collect()
        };
        assert_eq!(read(message), read(&message.replace("\r\n", "\n").replace('\n', "\r\n")));
        read(message)
    }

    fn multipart(header: &str, kind: &str, parts: &[&str]) -> String {
        let parts: String = parts.iter().map(|part| format!("--b\n{part}\n")).collect();
        format!(
            "{header}Content-Type: multipart/{kind}; boundary=b\n\n--b\n\nSee this.\n{parts}--b--\n"
        )
    }

    #[test]
    fn attached_mails_are_found_in_every_wrapping() {
        let encoded = BASE64_MIME.encode(SPAM.as_bytes());
        let parts = [
            format!("Content-Type: message/rfc822\n\n{SPAM}"),
            format!("Content-Type: Message/RFC822\nContent-Transfer-Encoding: BASE64\n\n{encoded}"),
            format!(
                "Content-Type: application/octet-stream; name=\"Prize.EML\"\nContent-Transfer-Encoding: base64\n\n{encoded}"
            ),
            "Content-Type: text/rfc822-headers\n\nFrom: win@spam.test\n".into(),
        ];
        let parts = parts.each_ref().map(String::as_str);
        for (kind, enclosure) in [
            ("mixed", Attached),
            ("report; report-type=feedback-report", Reported),
            ("report; report-type=delivery-status", Returned),
        ] {
            let wanted = vec![(enclosure, "win@spam.test".to_owned()); parts.len()];
            assert_eq!(found(&multipart(COLLEAGUE, kind, &parts)), wanted);
        }
        let whole = enclosed_mails(multipart(COLLEAGUE, "mixed", &parts[..1]).as_bytes());
        assert_eq!(whole[0].raw.trim_ascii(), SPAM.trim().as_bytes());
    }

    #[test]
    fn quoted_mails_are_found_as_mail_readers_write_them() {
        for quote in [
            "---------- Forwarded message ---------\nFrom: A very long name <\nwin@spam.test>\nDate: Mon\nSubject: Prize\nTo: <ann@own.test>\n",
            "-----Original Message-----\nFrom: Prize [mailto:win@spam.test]\nSent: Monday\nTo: Ann\nSubject: Prize\n",
            "________\nVon: Prize <win@spam.test<mailto:win@spam.test>>\nGesendet: Montag\nAn: Ann\nBetreff: Prize\n",
            "*De :* Prize <win@spam.test>\n*Envoyé :* lundi\n*À :* Ann\n*Objet :* Prize\n",
            "-------- Forwarded Message --------\nSubject: \tA long\nsubject\nDate: \tMon\nFrom: \tPrize <win@spam.test>\n",
            "> Begin forwarded message:\n> \n> From: Prize <win@spam.test>\n> Subject: Prize\n",
            "Kimden: Prize <win@spam.test>\nGönderildi: Pazartesi\nKime: Ann\nKonu: Prize\n",
            "From: b@esp.test <b@esp.test> On Behalf Of Prize <win@spam.test>\nSent: Monday\nSubject: Prize\n",
            "发件人：Prize <win@spam.test>\n发送时间：2027\n主题：Prize\n",
        ] {
            let text = format!("Is this real?\n\n{quote}\nhttp://a.test/\n");
            for message in [format!("{COLLEAGUE}\n{text}"), text] {
                assert_eq!(found(&message), [(Quoted, "win@spam.test".into())], "{message}");
                assert!(
                    enclosed_mails(message.as_bytes())[0].raw.ends_with(b"\n\nhttp://a.test/\n")
                );
            }
        }
        let html = "Content-Type: text/html\n\n<div>Look</div><div><b>From:</b> Prize &lt;win@spam.test&gt;<br><b>Sent:</b> Monday<br><b>Subject:</b> Prize</div>";
        assert_eq!(found(&format!("{COLLEAGUE}{html}")), [(Quoted, "win@spam.test".into())]);
    }

    #[test]
    fn a_forward_that_names_the_author_in_one_line_is_found_and_a_reply_is_not() {
        let outlook = "On 28/10/2026 12:46, \"Prize\" <win@spam.test> wrote:\n\n    Text\n";
        let yahoo =
            " ----- Forwarded Message ----- From: Prize <win@spam.test>To: <ann@own.test>\nText\n";
        for text in [outlook, yahoo] {
            assert_eq!(found(&format!("{COLLEAGUE}\n{text}")), [(Quoted, "win@spam.test".into())]);
        }
        assert_eq!(found(&format!("From: ann@own.test\nSubject: Re: Prize\n\n{outlook}")), []);
    }

    #[test]
    fn returned_mails_are_found_in_the_text_of_a_bounce() {
        for line in [
            "------ This is a copy of the message, including all the headers. ------",
            "--- Below this line is a copy of the message.",
            "Original message headers:",
        ] {
            let text = format!("It failed.\n\n{line}\n\nReceived: from a\n\tby b\n{SPAM}");
            for message in [format!("From: MAILER-DAEMON@own.test\n\n{text}"), text] {
                assert_eq!(found(&message), [(Returned, "win@spam.test".into())], "{message}");
            }
        }
    }

    #[test]
    fn a_reply_or_a_plain_mail_is_about_no_other() {
        let quote = "From: Bo <bo@own.test>\nSent: Monday\nSubject: Lunch\n\nNoon?\n";
        assert_eq!(
            found(&format!("From: ann@own.test\nSubject: RE: Lunch\n\nYes.\n\n{quote}")),
            []
        );
        assert_eq!(found(&format!("{SPAM}\nFrom: The desk of <bank@good.test>\nTo: you\n")), []);
        assert_eq!(found(SPAM), []);
        assert_eq!(found(""), []);
    }

    #[test]
    fn deep_nesting_is_not_followed() {
        let nested = "From: a@b.test\nContent-Type: message/rfc822\n\n".repeat(50_000);
        assert_eq!(enclosed_mails(nested.as_bytes()).len(), 1);
    }
}
