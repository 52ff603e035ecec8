//! The client that handed a mail to the site, from its `Received` headers.
//!
//! | Server | After `from` |
//! |---|---|
//! | Postfix, Sendmail, OpenSMTPD, Gmail | `HELO (name [address])` |
//! | Exim | `name ([address] helo=HELO)`, or `[address] (helo=HELO)` |
//! | qmail | `name (HELO HELO) (address)` |
//! | Exchange | `HELO (address)` |

use std::net::IpAddr;

use crate::address::parse_peer_ip;
use crate::text::lossy;

/// The client that a `Received` header names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub address: IpAddr,
    /// The client's host name, if it is known to resolve back to the address.
    pub name: Option<String>,
    /// The client's reverse name, if that is not confirmed.
    pub reverse_name: Option<String>,
    /// The server says that it found no confirmed name. Some servers never say so.
    pub is_nameless: bool,
    pub helo: Option<String>,
    pub is_authenticated: bool,
}

/// The topmost hop whose client is no relay. The values come from the top down.
///
/// Returns `None` if the site's own lines name no such client, or if one of them cannot be read:
/// the lines below that one may be the sender's.
pub fn edge_hop<'a>(
    mut received_values: impl Iterator<Item = &'a [u8]>,
    is_relay: impl Fn(IpAddr) -> bool,
) -> Option<Hop> {
    match edge_line(&mut received_values, &is_relay) {
        Line::Hop(hop) => Some(hop),
        Line::Internal | Line::Unreadable => None,
    }
}

/// Whether a mail was written on one of the site's hosts, or by a client that logged in.
pub fn is_local_submission(
    received_values: &mut dyn Iterator<Item = &[u8]>,
    is_relay: &dyn Fn(IpAddr) -> bool,
) -> bool {
    match edge_line(received_values, is_relay) {
        Line::Hop(hop) => hop.is_authenticated,
        Line::Internal => true,
        Line::Unreadable => false,
    }
}

/// The topmost line that is not known to be about the site's own hosts, or else `Internal`.
fn edge_line(
    received_values: &mut dyn Iterator<Item = &[u8]>,
    is_relay: &dyn Fn(IpAddr) -> bool,
) -> Line {
    for value in received_values {
        match read(&lossy(value)) {
            Line::Hop(hop) if hop.address.is_loopback() || is_relay(hop.address) => {}
            Line::Internal => {}
            line => return line,
        }
    }
    Line::Internal
}

/// What one `Received` header says.
enum Line {
    Hop(Hop),
    /// Local delivery, a filter, or collection from a mailbox.
    Internal,
    Unreadable,
}

#[derive(Clone, Copy)]
enum Token<'a> {
    Word(&'a str),
    Comment(&'a str),
}

impl<'a> Token<'a> {
    fn word(&self) -> Option<&'a str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }

    fn comment(&self) -> Option<&'a str> {
        if let Self::Comment(text) = self { Some(text) } else { None }
    }

    fn is(&self, keyword: &str) -> bool {
        self.word().is_some_and(|word| word.eq_ignore_ascii_case(keyword))
    }
}

fn tokens(mut rest: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let mut depth = 0_usize;
        let is_closed = |c| {
            depth = depth + usize::from(c == '(') - usize::from(c == ')');
            depth == 0
        };
        let (token, length) = if rest.is_empty() {
            return tokens;
        } else if rest.starts_with('(') {
            let end = rest.find(is_closed).unwrap_or(rest.len());
            (Token::Comment(&rest[1..end]), rest.len().min(end + 1))
        } else {
            let end = rest.find(char::is_whitespace).unwrap_or(rest.len());
            (Token::Word(&rest[..end]), end)
        };
        tokens.push(token);
        rest = &rest[length..];
    }
}

fn read(value: &str) -> Line {
    let tokens = tokens(value);
    let (first, rest) = match &tokens[tokens.iter().take_while(|it| it.word().is_none()).count()..]
    {
        [from, Token::Word(first), rest @ ..] if from.is("from") => (*first, rest),
        [from, rest @ ..] if from.is("from") => ("", rest),
        _ => return Line::Internal,
    };
    // The client writes the HELO name before `by`, and the envelope after it.
    let is_envelope = |pair: &[Token]| match pair {
        [Token::Comment(text), next] => text.starts_with("envelope-from") && !next.is("with"),
        [word, Token::Word(to)] => word.is("for") && to.contains(['<', '@', '"']),
        _ => false,
    };
    let rest = &rest[..rest.windows(2).position(is_envelope).unwrap_or(rest.len())];
    let by = rest.iter().rposition(|token| token.is("by"));
    let (client, server) = rest.split_at(by.unwrap_or(rest.len()));
    let with = server.iter().skip_while(|token| !token.is("with")).skip(1);
    let protocol = with.map_while(Token::word).next().unwrap_or_default().to_ascii_uppercase();
    let protocol = protocol.trim_end_matches(';');
    if ["LMTP", "POP", "IMAP", "LOCAL"]
        .iter()
        .any(|name| protocol.trim_start_matches("UTF8").starts_with(name))
    {
        return Line::Internal;
    }
    let is_written_by =
        |name: &str| server.iter().filter_map(Token::comment).any(|text| text.starts_with(name));
    let comments: Vec<_> = client.iter().filter_map(Token::comment).collect();
    let exim = || exim_hop(first, comments.first().unwrap_or(&""));
    let hop = if is_written_by("Exim ") {
        exim()
    } else {
        // Some sites leave Exim's name out.
        let has_exim_item = comments.first().is_some_and(|text| text.contains("helo="));
        common_hop(first, &comments).or_else(|| exim().filter(|_| has_exim_item))
    };
    // `name [address]`, as Debian's Exim 3 and many appliances write it.
    let bare = || Some(Hop::new(literal(client.last()?.word()?)?, first));
    let Some(mut hop) = hop.or_else(bare) else {
        let is_remote = protocol.contains("SMTP")
            || matches!(protocol, "" | "MICROSOFT")
            || first.starts_with('[');
        let is_local = match client.last() {
            // Sendmail's `(user@localhost)`.
            Some(last) => last.comment().is_some_and(|text| text.ends_with("@localhost")),
            None => first == "localhost",
        };
        return if is_remote && !is_local { Line::Unreadable } else { Line::Internal };
    };
    // OpenSMTPD writes the name whether or not it is confirmed.
    if is_written_by("OpenSMTPD") {
        hop.reverse_name = hop.name.take();
    }
    let is_login =
        |text: &&str| text.get(..13).is_some_and(|s| s.eq_ignore_ascii_case("authenticated"));
    hop.is_authenticated = protocol.ends_with("SMTPA")
        || protocol.ends_with("SMTPSA")
        || protocol == "ASMTP"
        || comments.iter().any(is_login);
    Line::Hop(hop)
}

impl Hop {
    fn new(address: IpAddr, helo: &str) -> Self {
        let helo = (!helo.is_empty()).then(|| helo.to_owned());
        Self {
            address,
            name: None,
            reverse_name: None,
            is_nameless: false,
            helo,
            is_authenticated: false,
        }
    }
}

/// Reads the client in Exim's form. Exim names only confirmed hosts, and leaves out a HELO name
/// that repeats the first word.
fn exim_hop(first: &str, comment: &str) -> Option<Hop> {
    let mut words = comment.split_whitespace();
    let helo = words.clone().find_map(|word| word.strip_prefix("helo=")).unwrap_or(first);
    match literal(first) {
        Some(address) => Some(Hop { is_nameless: true, ..Hop::new(address, helo) }),
        None => Some(Hop { name: host_name(first), ..Hop::new(literal(words.next()?)?, helo) }),
    }
}

/// Reads the client in the form of the other servers. The last comment with an address counts,
/// since the client may have put others in its HELO.
fn common_hop(first: &str, comments: &[&str]) -> Option<Hop> {
    let qmail_helo = comments
        .iter()
        .find_map(|text| text.strip_prefix("HELO ").or_else(|| text.strip_prefix("EHLO ")));
    let mut hop = comments.iter().rev().find_map(|comment| {
        let words: Vec<_> = comment.split_whitespace().collect();
        let before_warning = words.strip_suffix(&["(may", "be", "forged)"]);
        let (name, address) = match *before_warning.unwrap_or(&words) {
            ["HELO" | "EHLO", ..] => return None,
            [only] => {
                ("", literal(without_user(only)).or_else(|| parse_peer_ip(without_user(only)))?)
            }
            [name, address] => (without_user(name), literal(address)?),
            _ => return None,
        };
        let mut hop = Hop::new(address, qmail_helo.unwrap_or(first).trim());
        match before_warning {
            Some(_) => hop.reverse_name = host_name(name),
            None => hop.name = host_name(name),
        }
        hop.is_nameless = hop.name.is_none() && !name.is_empty();
        Some(hop)
    })?;
    if qmail_helo.is_some() {
        hop.reverse_name = host_name(first);
        hop.is_nameless = hop.reverse_name.is_none();
    }
    Some(hop)
}

/// Drops the answer of the client's ident service, or its login.
fn without_user(word: &str) -> &str {
    word.rsplit('@').next().unwrap_or(word)
}

/// Parses `[192.0.2.7]`, which may have a port after it.
fn literal(word: &str) -> Option<IpAddr> {
    parse_peer_ip(word.strip_prefix('[')?.split_once(']')?.0)
}

fn host_name(word: &str) -> Option<String> {
    let name = word.trim_end_matches('.');
    let is_name = !matches!(name, "" | "unknown" | "<unknown>") && parse_peer_ip(name).is_none();
    is_name.then(|| name.to_owned())
}
