//! Senders as people type and paste them: in brackets or quotes, with names, several in a row.

use percent_encoding::percent_decode_str;
use smallvec::{SmallVec, smallvec};

use super::words::{parts, quoted_length, split_word, strip_prefix_any_case, trim, words};
use super::{Cause, network};
use crate::address::{Key, KeyKind};
use crate::entry::{EntryError, NetworkError, Pattern, Reach, Target};
use crate::scan::ByteSet;

const BRACKETS: ByteSet = ByteSet::of(&[b'('..=b'(', b'['..=b'[', b'{'..=b'{']);

pub type Targets<'a> = SmallVec<[Target<'a>; 2]>;

/// Reads one sender, without what was pasted around it.
#[inline]
pub fn parse(word: &str) -> Result<Target<'_>, Cause> {
    let word = without_typeset_quotes(word);
    let word = match word.as_bytes() {
        // An odd glob is written and stored in brackets, and must read back the same.
        [b'<', _, .., b'>'] => &word[1..word.len() - 1],
        [b'"', .., b'"'] | [b'\'', .., b'\''] => without_typeset_quotes(&word[1..word.len() - 1]),
        _ => word,
    };
    if let Some(word) = refanged(word) {
        return parse(&word).map(Target::into_owned);
    }
    match strip_prefix_any_case(word, "mailto:") {
        Some(link) => mailto(link),
        None if network::is_lookalike(word) => Err(EntryError::from(NetworkError::Syntax).into()),
        None => match Target::parse(word)? {
            Target::Pattern(Pattern::Regex(source)) => super::regex::from_pcre(&source),
            target => Ok(target),
        },
    }
}

/// Like [`parse`], but it also takes an IP address whose dots are defanged.
pub fn parse_or_network(word: &str) -> Result<Target<'_>, Cause> {
    parse(word).or_else(|cause| {
        refanged(word).and_then(|word| network::parse(&word)).map(Target::Network).ok_or(cause)
    })
}

/// Undoes the defanging in `example[.]com`, which lists of indicators write so that nobody follows
/// it as a link. `None` if the word is not defanged.
#[inline]
fn refanged(word: &str) -> Option<String> {
    const MARKS: [(&str, &str); 7] = [
        ("[.]", "."),
        ("(.)", "."),
        ("{.}", "."),
        ("[dot]", "."),
        ("[@]", "@"),
        ("[at]", "@"),
        ("(at)", "@"),
    ];
    let first =
        BRACKETS.positions(word.as_bytes()).next().filter(|_| !word.starts_with(['/', '"']))?;
    let (mut plain, mut rest) = (String::with_capacity(word.len()), &word[first..]);
    plain.push_str(&word[..first]);
    while let Some(at) = BRACKETS.positions(rest.as_bytes()).next() {
        let mut marks = MARKS.iter();
        let (after, sign) = marks
            .find_map(|(mark, sign)| Some((strip_prefix_any_case(&rest[at..], mark)?, *sign)))?;
        plain.extend([&rest[..at], sign]);
        rest = after;
    }
    Some(plain + rest)
}

/// The host, if the word is a URL. One with a path is an error: a bad page must not list a shared
/// host.
pub fn host_of_url(word: &str) -> Result<Option<&str>, Cause> {
    let Some((start, rest)) = word.split_once('/') else { return Ok(None) };
    let scheme = start.trim_end_matches([':', '[', ']']);
    let is_web =
        ["http", "https", "hxxp", "hxxps"].iter().any(|it| it.eq_ignore_ascii_case(scheme));
    let (host, path) = match rest.strip_prefix('/').filter(|_| is_web) {
        Some(rest) => {
            let rest = rest.trim_start_matches(']');
            rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()))
        }
        None if start.contains('.') && !word.contains('@') && !network::is_lookalike(start) => {
            (start, rest)
        }
        None => return Ok(None),
    };
    if !matches!(path, "" | "/") || host.contains('@') {
        return Err(Cause::UrlPath);
    }
    let port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    Ok(Some(port.map_or(host, |(host, _)| host)))
}

/// Trims the quotes that word processors and mail programs put in place of typed ones.
#[inline]
pub fn without_typeset_quotes(word: &str) -> &str {
    match word.as_bytes() {
        [..0x80, .., ..0x80] => word,
        _ => word.trim_matches(|c| matches!(c, '\u{2018}'..='\u{201f}' | '«' | '»' | '‹' | '›')),
    }
}

fn mailto(link: &str) -> Result<Target<'_>, Cause> {
    let address = link.split_once('?').map_or(link, |(address, _)| address);
    let address = percent_decode_str(address).decode_utf8_lossy();
    Ok(Target::Key(Key::parse(&address)?.into_owned(), Reach::Both))
}

/// Returns a cause if the target is probably a mistake, as a lone word is. Such a target counts
/// only with an action or a condition.
#[inline]
pub fn likely_mistake(target: &Target) -> Option<Cause> {
    match target {
        Target::Key(key, Reach::Both) if key.kind() == KeyKind::Domain => {
            (key.labels() == 1).then_some(Cause::LoneWord)
        }
        Target::Anyone => Some(Cause::LoneStar),
        Target::Pattern(Pattern::Glob(glob)) if glob.starts_with(".*@") => Some(Cause::BareRegex),
        // A row of stars under a title, or a word with a question mark.
        Target::Pattern(Pattern::Glob(glob)) if !glob.contains('@') => {
            if !glob.contains('*') {
                Some(Cause::LoneWord)
            } else {
                (!glob.contains(char::is_alphanumeric)).then_some(Cause::LoneStar)
            }
        }
        _ => None,
    }
}

/// Reads a sender that has neither action nor condition.
pub fn parse_alone(word: &str) -> Result<Target<'_>, Cause> {
    let target = parse(word)?;
    likely_mistake(&target).map_or(Ok(target), Err)
}

/// Reads one sender of any kind, or several as [`parse_several`] does.
pub fn parse_pasted(text: &str) -> Option<Targets<'_>> {
    parse_alone(text).ok().map(|one| smallvec![one]).or_else(|| parse_several(text))
}

/// Reads a full address, a dotted domain or a glob of addresses, and nothing less.
pub fn parse_full(word: &str) -> Option<Target<'_>> {
    parse_alone(word).ok().filter(|target| match target {
        Target::Key(key, _) => key.as_str().rsplit('@').next().is_some_and(|it| it.contains('.')),
        Target::Pattern(Pattern::Glob(glob)) => glob.contains('@') && glob.contains('.'),
        _ => false,
    })
}

/// Reads senders between commas, semicolons, blanks or `OR`, each perhaps as `Name <address>` or
/// `address (Name)`. `None` if any part is doubtful, since it may be half of a mistyped address.
pub fn parse_several(text: &str) -> Option<Targets<'_>> {
    let mut targets = Targets::new();
    // `Doe, Jane <jane@example.com>` has a comma inside its name.
    let mut in_name = false;
    // So has `Shop.com, Inc. <phish@example.com>`, which must not list the shop.
    let mut is_after_domain = false;
    for part in text.lines().flat_map(parts).map(trim).filter(|part| !part.is_empty()) {
        if let Some((name, address)) = part.strip_suffix('>').and_then(|p| p.rsplit_once('<')) {
            let (name, address) = (trim(name), trim(address));
            if std::mem::take(&mut is_after_domain) && !name.is_empty() {
                return None;
            }
            let repeats = name == strip_prefix_any_case(address, "mailto:").unwrap_or(address);
            if !repeats && quoted_length(name) != Some(name.len()) {
                // `example.com reported by <boss@example.org>` is no name with its address.
                if name.contains('@') {
                    targets.extend(words(name).map(parse_full).collect::<Option<Targets>>()?);
                } else if starts_with_entry(name) && !address.ends_with(name) {
                    return None;
                }
            }
            targets.push(parse_full(address)?);
            in_name = false;
            continue;
        }
        let named = part.strip_suffix(')').and_then(|part| part.split_once(" ("));
        // `(for ann@example.org)` is no name.
        let named = named.filter(|(address, name)| !name.contains('@') || trim(address) == *name);
        let part = named.map_or(part, |(address, _)| trim(address));
        if is_torn_address(part) {
            return None;
        }
        is_after_domain = !part.contains('@') && part.contains('.') && parse_full(part).is_some();
        match words(part)
            .filter(|word| !word.eq_ignore_ascii_case("or"))
            .map(parse_full)
            .collect::<Option<Targets>>()
        {
            Some(found) if !in_name => targets.extend(found),
            None if !part.contains('@') && !starts_with_entry(part) => in_name = true,
            _ => return None,
        }
    }
    (!in_name && !targets.is_empty()).then_some(targets)
}

/// Whether a text starts with a network or a domain, as the names `Dr. Who` and `Shop.com Service`
/// do not.
fn starts_with_entry(text: &str) -> bool {
    let word = split_word(text).0.trim_end_matches(':');
    let is_domain = !word.ends_with('.') && parse_alone(word).is_ok();
    network::parse(word).is_some()
        || is_domain && !words(text).all(|word| word.starts_with(char::is_uppercase))
}

/// Whether an address is torn by a blank, as in `john.smith @example.com`, which looks like two
/// domains.
fn is_torn_address(text: &str) -> bool {
    let mut pairs = words(text).zip(words(text).skip(1));
    pairs.any(|(one, next)| {
        !one.contains('@') && !one.eq_ignore_ascii_case("or") && next.starts_with('@')
    })
}
