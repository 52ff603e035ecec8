//! Splits a message into its MIME parts as it arrives, and reads the text parts for links.
//!
//! Where mail readers differ on broken MIME, the reading that shows more is taken.

use std::sync::LazyLock;

use mail_parser::parsers::MessageStream;
use mail_parser::{ContentType, HeaderValue};
use memchr::memchr;
use memchr::memmem::Finder;

use super::decode::{Charset, MAX_LINE_BYTES, Transfer, Unflow};
use super::html::HtmlScanner;
use super::link::{Link, LinkLimit, Links, MAX_DEPTH, MAX_PARAMETERS, MAX_URL_BYTES};
use super::text::TextScanner;
use crate::text::lossy;

/// A part is decoded in blocks of this size, however it arrives.
pub const BLOCK_BYTES: usize = 16 << 10;
/// An attached message in base64 is decoded once for each such message around it, so it counts as
/// this many levels of nesting.
const ENCODED_MESSAGE_DEPTH: usize = 20;

static DASHES: LazyLock<Finder> = LazyLock::new(|| Finder::new("\n--"));

/// Finds the links of one message, in time linear in its size.
///
/// It holds the links and a few blocks of text. Parts that are not text are only searched for
/// their end.
#[derive(Default)]
pub struct LinkScanner {
    headers: Headers,
    /// `None` until the first byte of the body arrives.
    message: Option<Message>,
    links: Links,
}

impl LinkScanner {
    /// Takes a top-level header.
    pub fn header(&mut self, name: &[u8], value: &[u8]) {
        self.headers.add(name, value, &mut self.links);
    }

    /// Takes the next bytes of the body, which may be cut anywhere.
    pub fn body(&mut self, chunk: &[u8]) {
        let message = self.message.get_or_insert_with(|| {
            let mut message = Message::new(0);
            message.headers = Some(std::mem::take(&mut self.headers));
            message.end_headers(&mut self.links);
            message
        });
        message.push(chunk, &mut self.links);
    }

    pub fn held_bytes(&self) -> usize {
        self.links.held_bytes() + self.message.as_ref().map_or(0, Message::held_bytes)
    }

    /// The distinct links, in order of appearance.
    pub fn finish(mut self) -> Result<Vec<Link>, LinkLimit> {
        if let Some(message) = &mut self.message {
            message.end(&mut self.links);
        }
        self.links.finish()
    }
}

/// What a `Content-Type` says that a part holds. If a part has two such headers, the later variant
/// wins.
#[derive(Clone, Default, PartialEq, PartialOrd)]
enum Kind {
    #[default]
    Unstated,
    Binary,
    /// Text that is data, such as CSV or a calendar.
    OtherText,
    Plain,
    Html,
    Message,
    Multipart {
        boundary: Vec<u8>,
        is_digest: bool,
    },
}

/// What a part's headers say of its body.
#[derive(Clone, Default, PartialEq)]
struct Headers {
    kind: Kind,
    charset: String,
    /// The text has `format=flowed; delsp=yes`, so a line may end inside a word.
    breaks_words: bool,
    transfer: Transfer,
    is_attachment: bool,
}

impl Headers {
    fn add(&mut self, name: &[u8], value: &[u8], links: &mut Links) {
        let Some(name) = content_header(name) else { return };
        // Empty parameters are not counted: real mail has thousands, and they cost nothing.
        let parameters = value.split(|byte| b";\n".contains(byte)).filter(|it| it.contains(&b'='));
        if parameters.count() > MAX_PARAMETERS {
            return links.refuse(LinkLimit::Header);
        }
        let line = [value.trim_ascii(), b"\n"].concat();
        let HeaderValue::ContentType(value) = MessageStream::new(&line).parse_content_type() else {
            return;
        };
        match (name, value.ctype().trim_matches('"')) {
            (ContentHeader::Type, _) => self.add_type(&value),
            (ContentHeader::Disposition, word) => self.is_attachment = word == "attachment",
            (ContentHeader::Encoding, "base64") => self.transfer = Transfer::Base64,
            (ContentHeader::Encoding, "quoted-printable") => {
                self.transfer = Transfer::QuotedPrintable;
            }
            (ContentHeader::Encoding, _) => {}
        }
    }

    fn add_type(&mut self, value: &ContentType) {
        let parameter = |name| value.attribute(name).unwrap_or_default().trim_end();
        let kind = match (value.ctype(), value.subtype().unwrap_or_default()) {
            ("multipart", subtype)
                if (1..MAX_LINE_BYTES - 4).contains(&parameter("boundary").len()) =>
            {
                Kind::Multipart {
                    boundary: parameter("boundary").into(),
                    is_digest: subtype == "digest",
                }
            }
            ("message", "rfc822" | "global" | "news") => Kind::Message,
            ("text", "html" | "x-amp-html" | "watch-html" | "xml") | (_, "xhtml+xml") => Kind::Html,
            ("text", "plain") | ("multipart", _) | (_, "") => Kind::Plain,
            ("text", _) | ("message", "partial") => Kind::OtherText,
            _ => Kind::Binary,
        };
        if kind > self.kind {
            self.kind = kind;
            self.charset = parameter("charset").chars().take(40).collect();
            self.breaks_words = parameter("format").eq_ignore_ascii_case("flowed")
                && parameter("delsp").eq_ignore_ascii_case("yes");
        }
    }
}

#[derive(Clone, Copy)]
enum ContentHeader {
    Type,
    Encoding,
    Disposition,
}

fn content_header(name: &[u8]) -> Option<ContentHeader> {
    let known = [
        ("content-type", ContentHeader::Type),
        ("content-transfer-encoding", ContentHeader::Encoding),
        ("content-disposition", ContentHeader::Disposition),
    ];
    let is_named = |known: &str| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes());
    known.into_iter().find_map(|(known, header)| is_named(known).then_some(header))
}

/// The name and value in a header's first line.
fn split_header(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, value) = line.split_at(memchr(b':', line)?);
    let is_name =
        name.trim_ascii_end().iter().all(|&c| c.is_ascii_alphanumeric() || b"-_.".contains(&c));
    (is_name && !value.starts_with(b"://")).then(|| (name, &value[1..]))
}

struct Multipart {
    boundary: Vec<u8>,
    is_digest: bool,
}

/// A message with all that is nested in it, except messages in a transfer encoding.
struct Message {
    outer_depth: usize,
    /// The multiparts around the current part, the outermost first.
    open: Vec<Multipart>,
    /// The start of a line that may be a boundary or a header.
    line: Vec<u8>,
    is_at_line_start: bool,
    /// The current part's headers so far, or `None` once they have ended.
    headers: Option<Headers>,
    /// The `Content-` header that is being read, with its folded lines.
    header: Vec<u8>,
    /// Whether some readers take this part for more of the text before it.
    may_be_text: bool,
    /// The current part's body, or `None` if it is skipped. The body begins before the headers end
    /// if a line among them is no header.
    body: Option<Box<Body>>,
}

impl Message {
    fn new(outer_depth: usize) -> Self {
        Self {
            outer_depth,
            open: Vec::new(),
            line: Vec::new(),
            is_at_line_start: true,
            headers: Some(Headers::default()),
            header: Vec::new(),
            may_be_text: false,
            body: None,
        }
    }

    fn held_bytes(&self) -> usize {
        let boundaries: usize = self.open.iter().map(|open| open.boundary.capacity()).sum();
        let body = self.body.as_ref().map_or(0, |body| body.held_bytes());
        boundaries + self.line.capacity() + self.header.capacity() + body
    }

    fn push(&mut self, mut chunk: &[u8], links: &mut Links) {
        while !chunk.is_empty() && !links.is_refused() {
            let line_length = || memchr(b'\n', chunk).map_or(chunk.len(), |at| at + 1);
            let is_of_interest = self.is_at_line_start
                && (self.headers.is_some() || !self.line.is_empty() || chunk[0] == b'-');
            let piece;
            if is_of_interest {
                (piece, chunk) =
                    chunk.split_at(line_length().min(MAX_LINE_BYTES - self.line.len()));
                self.line.extend_from_slice(piece);
                if piece.ends_with(b"\n") || self.line.len() == MAX_LINE_BYTES {
                    self.read_line(links);
                }
                continue;
            }
            let length = if self.headers.is_some() {
                line_length()
            } else if self.open.is_empty() {
                chunk.len()
            } else if chunk.ends_with(b"\n-") {
                DASHES.find(chunk).map_or(chunk.len() - 1, |at| at + 1)
            } else {
                DASHES.find(chunk).map_or(chunk.len(), |at| at + 1)
            };
            (piece, chunk) = chunk.split_at(length);
            self.pass_on(piece, links);
        }
    }

    /// Gives bytes to the header and the body that are being read.
    fn pass_on(&mut self, bytes: &[u8], links: &mut Links) {
        self.is_at_line_start = bytes.ends_with(b"\n");
        if self.header.len() + bytes.len() > MAX_URL_BYTES && !self.header.is_empty() {
            links.refuse(LinkLimit::Header);
        } else if !self.header.is_empty() {
            self.header.extend_from_slice(bytes);
        }
        if let Some(body) = &mut self.body {
            body.push(bytes, links);
        }
    }

    fn read_line(&mut self, links: &mut Links) {
        let mut line = std::mem::take(&mut self.line);
        self.is_at_line_start = line.ends_with(b"\n");
        if !self.read_boundary(&line, links) {
            match self.headers {
                Some(_) => self.read_header_line(&line, links),
                None => self.pass_on(&line, links),
            }
        }
        line.clear();
        self.line = line;
    }

    /// Ends the current part if the line is a boundary, and returns whether it is. The boundary of
    /// an outer multipart closes the inner ones too.
    fn read_boundary(&mut self, line: &[u8], links: &mut Links) -> bool {
        let Some(line) = line.trim_ascii_end().strip_prefix(b"--") else { return false };
        let matches = self.open.iter().enumerate().filter_map(|(level, open)| {
            let rest = line.strip_prefix(&open.boundary[..])?;
            Some((matches!(rest, b"" | b"--"), level, rest == b"--"))
        });
        let Some((is_exact, level, is_closing)) = matches.max() else { return false };
        self.may_be_text = !is_exact && self.body.is_some();
        self.end_body(links);
        self.header.clear();
        // Some readers go on after a closing boundary, so the multipart stays known.
        self.open.truncate(level + 1);
        links.count_part();
        if is_closing {
            self.headers = None;
            self.body = Some(Body::text(&Headers::default()));
        } else {
            self.headers = Some(Headers::default());
        }
        true
    }

    fn read_header_line(&mut self, line: &[u8], links: &mut Links) {
        if line.starts_with(b" ") || line.starts_with(b"\t") {
            return self.pass_on(line, links);
        }
        let header = std::mem::take(&mut self.header);
        if let Some((headers, (name, value))) = self.headers.as_mut().zip(split_header(&header)) {
            headers.add(name, value, links);
        }
        if line.trim_ascii().is_empty() {
            self.pass_on(line, links);
            return self.end_headers(links);
        }
        let name = split_header(line).map(|(name, _)| name);
        if name.is_none() && self.body.is_none() {
            // Some readers begin the body here, and others skip the line.
            self.body = self.headers.as_ref().filter(|it| it.kind != Kind::Binary).map(Body::text);
        }
        self.pass_on(line, links);
        if name.and_then(content_header).is_some() {
            self.header = line.to_vec();
        }
    }

    fn end_headers(&mut self, links: &mut Links) {
        let Some(mut headers) = self.headers.take() else { return };
        if let Some(body) = &self.body {
            if body.headers == headers && headers.kind < Kind::Message {
                return;
            }
            self.may_be_text = true;
            self.end_body(links);
        }
        if headers.kind == Kind::Unstated && self.open.last().is_some_and(|open| open.is_digest) {
            headers.kind = Kind::Message;
        }
        let mut depth = self.outer_depth + self.open.len();
        let may_be_text = std::mem::take(&mut self.may_be_text);
        match &headers.kind {
            Kind::Multipart { boundary, is_digest } => {
                self.open.push(Multipart { boundary: boundary.clone(), is_digest: *is_digest });
                depth += 1;
                // If the boundary never comes, readers show what stands before it.
                self.body = Some(Body::text(&headers));
            }
            Kind::Message if headers.transfer == Transfer::Identity => {
                links.count_part();
                self.headers = Some(Headers::default());
            }
            Kind::Message => {
                depth += ENCODED_MESSAGE_DEPTH;
                self.body = Some(Body::new(&headers, Content::Message(Self::new(depth))));
            }
            Kind::Binary if !may_be_text => {}
            Kind::OtherText if headers.is_attachment && !may_be_text => {}
            _ => self.body = Some(Body::text(&headers)),
        }
        if depth > MAX_DEPTH {
            links.refuse(LinkLimit::Depth);
        }
    }

    fn end_body(&mut self, links: &mut Links) {
        if let Some(mut body) = self.body.take() {
            body.read_block(true, links);
        }
    }

    fn end(&mut self, links: &mut Links) {
        if !self.line.is_empty() {
            self.read_line(links);
        }
        self.end_body(links);
    }
}

/// The body of a part that is read.
struct Body {
    headers: Headers,
    raw: Vec<u8>,
    /// How much of `raw` is left from the last block.
    left_over: usize,
    /// `None` until the first block is decoded.
    charset: Option<Charset>,
    content: Content,
    /// Reads base64 as it stands, since mailing lists append their footers to it undecoded.
    undecoded: TextScanner,
}

enum Content {
    Plain(TextScanner, Unflow),
    Html(Box<HtmlScanner>),
    Message(Message),
}

impl Body {
    fn new(headers: &Headers, content: Content) -> Box<Self> {
        let (headers, undecoded) = (headers.clone(), TextScanner::default());
        Box::new(Self { headers, raw: Vec::new(), left_over: 0, charset: None, content, undecoded })
    }

    fn text(headers: &Headers) -> Box<Self> {
        let content = match headers.kind {
            Kind::Html => Content::Html(Box::new(HtmlScanner::new())),
            _ => Content::Plain(TextScanner::default(), Unflow::default()),
        };
        Self::new(headers, content)
    }

    fn held_bytes(&self) -> usize {
        let content = match &self.content {
            Content::Plain(text, _) => text.held_bytes(),
            Content::Html(html) => html.held_bytes(),
            Content::Message(message) => message.held_bytes(),
        };
        size_of::<Self>() + self.raw.capacity() + self.undecoded.held_bytes() + content
    }

    fn push(&mut self, mut bytes: &[u8], links: &mut Links) {
        while let Some((piece, rest)) = bytes.split_at_checked(BLOCK_BYTES - self.raw.len()) {
            self.raw.extend_from_slice(piece);
            self.read_block(false, links);
            bytes = rest;
        }
        self.raw.extend_from_slice(bytes);
    }

    fn read_block(&mut self, is_last: bool, links: &mut Links) {
        let transfer = self.headers.transfer;
        if let Content::Message(message) = &mut self.content {
            message.push(&transfer.decode(&mut self.raw, is_last), links);
            if is_last {
                message.end(links);
            }
            return;
        }
        links.is_in_text_file = self.headers.is_attachment && self.headers.kind != Kind::Html;
        if !links.takes_text() {
            return self.raw.clear();
        }
        if transfer == Transfer::Base64 {
            self.undecoded.push(&lossy(&self.raw[self.left_over..]), links);
        }
        let bytes = transfer.decode(&mut self.raw, is_last);
        self.left_over = self.raw.len();
        links.count_text(bytes.len());
        if bytes.is_empty() && !is_last {
            return;
        }
        let charset =
            self.charset.get_or_insert_with(|| Charset::new(&self.headers.charset, &bytes));
        let text = charset.decode(&bytes, is_last);
        match &mut self.content {
            Content::Html(html) => html.push(&text, is_last, links),
            Content::Plain(prose, unflow) => {
                prose.push(
                    &if self.headers.breaks_words { unflow.join(&text) } else { text },
                    links,
                );
                if is_last {
                    prose.end(links);
                }
            }
            Content::Message(_) => {}
        }
        if is_last {
            self.undecoded.end(links);
        }
    }
}
