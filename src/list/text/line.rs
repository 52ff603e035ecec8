//! Reading one logical line that is not a regex.

use std::net::Ipv4Addr;

use super::{directive, domain_lists, phrase};
use crate::address::KeyKind;
use crate::entry::{Effect, EntryError, Field, FieldSet, Network, NetworkError, Syntax, Target};
use crate::list::tail::{ExtraWords, Tail, split_condition, starts_tail};
use crate::list::words::{split_word, strip_prefix_any_case, without_comment, words};
use crate::list::{Cause, Concern, Out, network, sender};
use crate::scan::ByteSet;

const NOT_IN_PLAIN_WORD: ByteSet =
    ByteSet::other_than(&[b'-'..=b'.', b'0'..=b'9', b'@'..=b'Z', b'_'..=b'_', b'a'..=b'z']);
const TEXT_FIELDS: FieldSet = FieldSet::of(Field::Name).with(Field::Subject);

/// The fast path: reads the line and returns true if it is a plain address, domain or IPv4 address,
/// as nearly all lines of big lists are. [`read`] would give the same, more slowly.
#[inline]
pub fn read_simple(out: &mut Out) -> bool {
    let line = out.text;
    if out.fields.overlaps(TEXT_FIELDS) {
        return false;
    }
    if NOT_IN_PLAIN_WORD.occurs_in(line) {
        return read_simple_with_tail(out).is_some();
    }
    let target = match line.as_bytes() {
        [b'0'..=b'9', .., b'0'..=b'9'] if let Ok(address) = line.parse::<Ipv4Addr>() => {
            Some(Target::Network(address.into()))
        }
        _ => simple_target(line),
    };
    target.is_some_and(|target| out.listed(target).is_ok())
}

#[inline]
fn simple_target(word: &str) -> Option<Target<'_>> {
    if word.starts_with("@.") || network::is_lookalike(word) {
        return None;
    }
    Target::parse(word).ok().filter(|target| sender::likely_mistake(target).is_none())
}

/// The fast path for `example.com REJECT text`, and Exim's `example.com: text`.
fn read_simple_with_tail(out: &mut Out) -> Option<()> {
    let (word, rest) = out.text.split_at(NOT_IN_PLAIN_WORD.positions(out.text.as_bytes()).next()?);
    let [first, .., b'a'..=b'z', b'a'..=b'z'] = word.as_bytes() else { return None };
    if !first.is_ascii_alphanumeric() || !word.contains('.') {
        return None;
    }
    let tail = match rest.as_bytes() {
        [b' ' | b'\t', ..] => {
            let tail = Tail::parse(rest.trim_ascii_start(), out.values);
            // A number is a weight or a count.
            tail.ok().filter(|tail| tail.remark.bytes().all(|byte| byte.is_ascii_digit()))?
        }
        [b':', b' ' | b'\t', ..] if !rest.contains(['.', '@']) => {
            let tail = Tail::parse(rest[1..].trim_ascii_start(), ExtraWords::Ignored);
            tail.ok().filter(|tail| !starts_with_sender(tail.remark))?
        }
        _ => return None,
    };
    if let Err(cause) = tail.emit(simple_target(word)?, out) {
        out.problem(&cause);
    }
    Some(())
}

/// Reads any line that is not a regex.
pub fn read(out: &mut Out) -> Result<(), Cause> {
    let line = out.text;
    if let Some((field, rest)) = Field::split_prefix(line) {
        return with_prefix(field, rest, out);
    }
    if let Some((field, rest)) = line.strip_prefix('!').and_then(Field::split_prefix) {
        out.fields = FieldSet::of(field);
        return exclusion(rest, out);
    }
    let label = line.split_once(':').map_or("", |(label, _)| label);
    if Field::ALL[1..].iter().any(|field| field.name().eq_ignore_ascii_case(label)) {
        return Err(Cause::Prefix);
    }
    let all = out.fields;
    let Some(text_field) = all.iter().find(|field| field.syntax() == Syntax::Text) else {
        return without_prefix(line, out);
    };
    // The line counts for each field that it can be.
    let as_text = phrase::read(text_field, line, out);
    out.fields = all.iter().filter(|&field| !TEXT_FIELDS.contains(field)).collect();
    if out.fields.is_empty() { as_text } else { without_prefix(line, out).or(as_text) }
}

/// Reads what follows a field's prefix or Sendmail's tag.
fn with_prefix(field: Field, line: &str, out: &mut Out) -> Result<(), Cause> {
    out.fields = FieldSet::of(field);
    let (word, rest) = split_word(line);
    match field.syntax() {
        Syntax::Text => phrase::read_quoted(field, line, out),
        Syntax::RegexOnly => Err(EntryError::NoRegex.into()),
        Syntax::Address if network::parse(word).is_some() => Err(Cause::NotOfField(out.fields)),
        Syntax::Address => entry(line, out),
        Syntax::Host | Syntax::HostOrMailbox => match parse_target(word, out)? {
            (Target::Anyone, _) => Err(EntryError::NoHost(field).into()),
            // The prefix shows that even a doubtful target is meant.
            (target, Some(_)) if without_comment(rest).is_empty() => out.listed(target),
            _ => entry(line, out),
        },
    }
}

/// Reads a line without a field's prefix.
fn without_prefix(line: &str, out: &mut Out) -> Result<(), Cause> {
    // Sendmail's tags, or pasted headers.
    for (tag, field) in
        [("From:", Field::Sender), ("Sender:", Field::Sender), ("Connect:", Field::Client)]
    {
        if let Some(rest) = strip_prefix_any_case(line, tag).filter(|rest| !rest.is_empty()) {
            return with_prefix(field, rest.trim_ascii_start(), out);
        }
    }
    let (word, rest) = split_word(line);
    if let Some(outcome) = domain_lists::read(word, rest, out) {
        return outcome;
    }
    if let Some(excluded) = line.strip_prefix('!') {
        return exclusion(excluded, out);
    }
    let values =
        if out.values == ExtraWords::Actions { ExtraWords::Actions } else { ExtraWords::Remarks };
    // Neither a directive nor a heading has a dot or an @ before its colon.
    if !word.split(':').next().is_some_and(|start| start.contains(['.', '@']))
        && !starts_tail(rest, values)
        && let Some(outcome) = directive::read(line, out)
    {
        return outcome;
    }
    match entry(line, out) {
        Err(cause) if cause != Cause::ForeignAction && word.contains(':') => {
            directive::read(line, out).unwrap_or(Err(cause))
        }
        outcome => outcome,
    }
}

/// Reads a target. A cause comes with it if it is probably a mistake, unless an action or a
/// condition follows.
pub fn parse_target<'a>(
    word: &'a str,
    out: &mut Out,
) -> Result<(Target<'a>, Option<Cause>), Cause> {
    let word = word.strip_prefix('`').and_then(|word| word.strip_suffix('`')).unwrap_or(word);
    if let Some(network) = network::parse(word.trim_matches(['"', '\''])) {
        return Ok((Target::Network(network), None));
    }
    let is_client_list = out.fields.contains(Field::Client);
    if (is_client_list || out.fields.is_empty() && out.values == ExtraWords::Actions)
        && let Some(network) = network::parse_start(word)
    {
        // A digit or dot after the blank means a torn address, as in `192.0.2. 7`.
        let rest = out.text.split_once(word).map_or("", |(_, rest)| rest.trim_ascii_start());
        if rest.starts_with(|c: char| c == '.' || c.is_ascii_digit())
            && !starts_tail(rest, out.values)
        {
            return Err(EntryError::from(NetworkError::Syntax).into());
        }
        let is_clear = is_client_list && word.contains(['.', ':']);
        let doubt = (!is_clear).then(|| EntryError::from(NetworkError::Syntax).into());
        return Ok((Target::Network(network), doubt));
    }
    let host = sender::host_of_url(word)?;
    let target = match host.and_then(network::parse) {
        Some(network) => Target::Network(network),
        None => sender::parse_or_network(host.unwrap_or(word))?,
    };
    if host.is_some_and(|host| host.starts_with("www.")) && !out.fields.contains(Field::Link) {
        out.notice(Concern::WebHost);
    } else if word.starts_with("@.") {
        out.notice(Concern::AtDotDomain);
    } else if word.contains(".+@") {
        out.notice(Concern::GlobLikeRegex);
    }
    // Some clients do give a single word as their HELO name.
    let is_helo_list = out.fields == FieldSet::of(Field::Helo);
    let doubt = sender::likely_mistake(&target).filter(|doubt| {
        !(is_helo_list && *doubt == Cause::LoneWord && without_comment(out.text) == word)
    });
    Ok((target, doubt))
}

/// Reads `TARGET [CONDITION...] [ACTION [TEXT] | REMARK]`, or several targets.
fn entry(line: &str, out: &mut Out) -> Result<(), Cause> {
    let (word, rest) = split_word(line);
    if word.ends_with(':')
        && network::parse(word).is_none()
        && let Some(outcome) = exim_pair(line, out)
    {
        return outcome;
    }
    let (target, doubt) = match parse_target(word, out) {
        Ok(found) => found,
        Err(cause) => return punctuated(line, out).unwrap_or(Err(cause)),
    };
    let tail = Tail::parse(rest, out.values);
    if let Some(doubt) = doubt {
        // A lone word or star is an entry only before an action or a condition.
        return match tail {
            Ok(tail) if !tail.is_empty() && (!tail.is_foreign || rest.contains('_')) => {
                tail.emit(target, out)
            }
            _ if without_comment(rest).is_empty() => Err(doubt),
            other => punctuated(line, out).unwrap_or(other.and(Err(Cause::Prose))),
        };
    }
    match tail {
        Ok(tail) if tail.remark.is_empty() => tail.emit(target, out),
        _ if rest.starts_with(':') && !matches!(target, Target::Network(_)) => {
            exim_pair(line, out).unwrap_or(Err(Cause::Prose))
        }
        tail => several(line, out).unwrap_or_else(|| with_remark(word, target, tail?, out)),
    }
}

/// Emits an entry that has a remark, unless the remark may be a part of what was meant.
fn with_remark(word: &str, target: Target, tail: Tail, out: &mut Out) -> Result<(), Cause> {
    let (next, after) = split_word(tail.remark);
    let next = next.trim_end_matches([',', ';']);
    let is_more = match &target {
        Target::Network(first) => {
            // As whois prints a range.
            if let ("-", (last, rest)) = (next, split_word(after))
                && let (0, Ok(last)) = (first.span(), last.parse())
            {
                let range = Network::range(first.first(), last).map_err(EntryError::from)?;
                return Tail::parse(rest, out.values)?.emit(Target::Network(range), out);
            }
            let is_length = next.strip_prefix('/').is_some_and(|it| !it.starts_with('/'));
            if is_length || first.span() == 0 && network::parse(next).is_some() {
                return Err(EntryError::from(NetworkError::Syntax).into());
            }
            network::parse(next).is_some()
        }
        Target::Key(key, _) => {
            // `Shop.com Service <phish@example.com>`, `j.doe at example.com`, `e.g. this`
            let is_name = key.kind() == KeyKind::Domain
                && (tail.remark.ends_with('>') && !tail.remark.starts_with(['/', ';', '-'])
                    || next.starts_with('@')
                    || next.trim_matches(['[', ']', '(', ')']).eq_ignore_ascii_case("at")
                        && sender::parse_full(split_word(after).0).is_some()
                    || key.as_str().rsplit('.').next().is_some_and(|last| last.len() < 2));
            // `j.doe@example .co.uk`, `j.doe@ example.com`
            let is_cut = word.ends_with('.') || sender::parse_full(word).is_none();
            if is_name || is_cut && next.contains('.') {
                return Err(Cause::Trailing);
            }
            starts_with_sender(tail.remark)
        }
        _ => starts_with_sender(tail.remark),
    };
    if is_more && !tail.conditions.is_empty() {
        return Err(Cause::Condition);
    }
    tail.emit(target, out)?;
    if is_more { Err(Cause::OnlyFirst) } else { Ok(()) }
}

/// Whether a further sender follows, after whatever separates the senders of a line.
fn starts_with_sender(text: &str) -> bool {
    let words = words(text).flat_map(|word| word.split([',', ';', ':']));
    let mut words = words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("or"));
    words.next().is_some_and(|word| sender::parse_full(word).is_some() || word.contains('@'))
}

/// Reads `!TARGET`, as in Exim's and Postfix's lists of names.
fn exclusion(line: &str, out: &mut Out) -> Result<(), Cause> {
    let (word, rest) = split_word(line);
    if word.is_empty() {
        return Err(Cause::Prose);
    }
    match (parse_target(word, out)?, without_comment(rest)) {
        ((target, None), "") => Tail::of(Effect::Stop).emit(target, out),
        ((_, Some(doubt)), "") => Err(doubt),
        ((Target::Network(_), _), _) => Err(Cause::NegatedNetwork),
        _ => Err(Cause::Prose),
    }
}

/// Reads a line whose first word is no entry by itself. `None` if it holds no entry at all.
fn punctuated(line: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    exim_pair(line, out).or_else(|| several(line, out)).or_else(|| {
        // The remark begins with a mark that touches the entry.
        let (word, _) = split_word(line);
        let (word, rest) = line.split_at(word.find(';').or(word.strip_suffix(',').map(str::len))?);
        let (target, None) = parse_target(word, out).ok()? else { return None };
        let is_whole = !matches!(target, Target::Key(..)) || sender::parse_full(word).is_some();
        let tail = Tail::parse(rest, out.values);
        (is_whole || tail.as_ref().is_ok_and(|tail| tail.remark.is_empty()))
            .then(|| with_remark(word, target, tail?, out))
    })
}

/// Reads Exim's `key: value`. `None` if the line is no such pair.
fn exim_pair(line: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let (key, value) = line.split_once(':')?;
    // A port or a path after a host name belongs to a URL.
    let is_url = value.starts_with(|c: char| c == '/' || c.is_ascii_digit());
    // In `Shop.com: Service <phish@example.com>` the key is a part of the name.
    let is_name = !key.contains('@') && value.contains('@') && value.ends_with('>');
    // Without a dot it is the first group of an IPv6 address, or a label.
    if is_url || is_name || !key.contains(['.', '@']) && key.len() < 16 {
        return None;
    }
    let (target, None) = parse_target(key.trim_ascii_end(), out).ok()? else { return None };
    let tail = Tail::parse(value.trim_ascii_start(), ExtraWords::Ignored);
    // Exim's own lists have colons between their items.
    let is_more = tail.as_ref().is_ok_and(|tail| starts_with_sender(tail.remark));
    let emitted = tail.and_then(|tail| tail.emit(target, out));
    Some(emitted.and(if is_more { Err(Cause::OnlyFirst) } else { Ok(()) }))
}

/// Reads a line with several targets. `None` unless all before the tail is whole senders, or all is
/// networks.
fn several(line: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let bare = without_comment(line);
    let (first, others) = split_word(bare);
    // Rule out most lines with a remark cheaply.
    if first.bytes().all(|b| b != b',' && b != b';' && b != b'<')
        && !others.contains(['.', ':'])
        && !others.eq_ignore_ascii_case("or")
    {
        return None;
    }
    let (listed, rest) = line.split_at(start_of_tail(bare, out.values));
    // A mistyped `recipient=me@example.com` is an address too, but was meant to narrow the entry.
    if words(listed).skip(1).any(|word| split_condition(word).is_some()) {
        return None;
    }
    let (targets, bad) = match networks(listed).or_else(|| sender::parse_several(listed)) {
        Some(targets) => (targets, Vec::new()),
        None => search_terms(listed)?,
    };
    let tail = Tail::parse(rest, out.values)
        .ok()
        .filter(|it| targets.len() > 1 || !rest.starts_with('-') || it.remark.is_empty())?;
    // `news@example.com ann@example.org OK` may be a sender and its recipient.
    let is_pair = targets.len() == 2
        && words(listed).count() == 2
        && !listed.contains([',', ';'])
        && split_word(listed).1.contains('@');
    if is_pair && matches!(tail.effect, Effect::Allow | Effect::Stop) {
        return Some(Err(Cause::Narrowing));
    }
    // Every target is emitted before a foreign action is reported.
    let emitted = targets.into_iter().map(|it| tail.clone().emit(it, out)).reduce(Result::and);
    // Report each bad word and not the whole line, which is long.
    for text in bad {
        Out { text, sink: out.sink, ..*out }.problem(&Cause::BadTerm);
    }
    emitted
}

/// The senders in `A OR B OR C`, and the words that are none. Between two `OR`s a word stands
/// by itself, so a bad one does not spoil the others.
fn search_terms(text: &str) -> Option<(sender::Targets<'_>, Vec<&str>)> {
    let (mut targets, mut bad) = (sender::Targets::new(), Vec::new());
    for (at, word) in words(text).enumerate() {
        if (at % 2 == 1) != (word == "OR") {
            return None;
        }
        match sender::parse_full(word) {
            Some(target) => targets.push(target),
            None => bad.extend((word != "OR").then_some(word)),
        }
    }
    (targets.len() > 1).then_some((targets, bad))
}

fn networks(text: &str) -> Option<sender::Targets<'_>> {
    let words = text.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty());
    // A netmask belongs to the address before it.
    let network = |word: &str| network::parse(word).filter(|_| !word.starts_with("255."));
    words.map(|word| network(word).map(Target::Network)).collect()
}

/// Where the conditions, the action or a marked remark start. That is only after an address, since
/// a name may be "Mr Block".
fn start_of_tail(line: &str, values: ExtraWords) -> usize {
    let mut rest = line;
    while !rest.is_empty() {
        let word;
        (word, rest) = split_word(rest);
        let ends_sender = word.contains(['.', ':']) && !word.ends_with([',', ';', '.']);
        if ends_sender
            && (starts_tail(rest, values) || rest.starts_with("//") || rest.starts_with("- "))
        {
            break;
        }
    }
    line.len() - rest.len()
}

/// Removes the mark of a Markdown or YAML list, or the `OR` of a search.
pub fn without_bullet(line: &str, values: ExtraWords) -> &str {
    let (mark, rest) = split_word(line);
    let number = mark.strip_suffix(['.', ')']).filter(|_| values != ExtraWords::Actions);
    let is_mark = matches!(mark, "-" | "*" | "+" | "•" | "OR")
        || number.is_some_and(|number| number.parse::<u32>().is_ok());
    if is_mark && !without_comment(rest).is_empty() && !starts_tail(rest, values) {
        rest
    } else {
        line
    }
}

/// Whether the fields include names or subjects.
pub fn is_text_list(fields: FieldSet) -> bool {
    fields.overlaps(TEXT_FIELDS)
}
