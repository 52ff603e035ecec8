//! The forms in which lists of domains are published for DNS servers and browsers: hosts files,
//! dnsmasq's settings, adblock rules and response policy zones.

use std::net::Ipv4Addr;

use crate::address::{Key, has_known_suffix};
use crate::entry::{Effect, Pattern, Reach, Target};
use crate::list::tail::{Tail, starts_tail};
use crate::list::words::{split_word, without_comment, words};
use crate::list::{Cause, Concern, Out, network, sender};

const LOCAL_NAME: &str = "a hosts line for the machine itself";
const PAGE_RULE: &str = "an adblock rule for a part of a site, not for a domain";
const ZONE_SETTING: &str = "a record or setting of the zone itself";

/// Reads a hosts line, a dnsmasq setting or an adblock rule. `None` if the line has none of the
/// forms that can be told without the rest of the file.
#[inline]
pub fn read(word: &str, rest: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    match word.as_bytes() {
        [b'|', b'|', ..] | [b'@', b'@', b'|', ..] => Some(adblock_rule(word, out)),
        [b'0'..=b'2' | b':' | b'f', ..] if !rest.is_empty() => hosts(word, rest, out),
        [b'a' | b's' | b'l', ..] => dnsmasq(word, out),
        _ => None,
    }
}

fn domain(name: &str, effect: Effect, out: &mut Out) -> Result<(), Cause> {
    if name.contains('@') {
        return Err(Cause::Prose);
    }
    Tail::of(effect).emit(sender::parse_alone(name)?, out)
}

fn is_local(name: &str) -> bool {
    matches!(name, "local" | "broadcasthost" | "0.0.0.0")
        || name.starts_with("localhost") && (!name.contains('.') || name.contains(".localdomain"))
        || name.starts_with("ip6-") && !name.contains('.')
}

/// Whether a hosts file uses this address to block a name.
fn is_null_address(address: &str) -> bool {
    matches!(address, "0.0.0.0" | "::" | "::1")
        || address.starts_with("127.") && address.parse::<Ipv4Addr>().is_ok()
}

/// Reads a hosts line. `None` for any other line.
fn hosts(address: &str, rest: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let first = split_word(rest).0;
    if !is_null_address(address) {
        let is_own = is_local(first) && (address.contains(':') || address == "255.255.255.255");
        return is_own.then(|| out.skip(LOCAL_NAME)).map(Ok);
    }
    // If no name follows, the line lists the address itself.
    let is_name = first.starts_with(char::is_alphabetic) || first.contains('.');
    if !is_name || first.starts_with(['#', ';', ':']) || starts_tail(rest, out.values) {
        return None;
    }
    let names = words(rest.split(['#', ';']).next().unwrap_or(rest));
    // Stop at the first word that is no name: a domain in the remark after it is no entry.
    let mut outcome = Ok(());
    for name in names {
        if is_local(name) {
            out.skip(LOCAL_NAME);
        } else if let Err(cause) = domain(name, Effect::Listed, out) {
            outcome = Err(cause);
            break;
        }
    }
    Some(outcome)
}

/// Reads a line such as `address=/example.com/example.net/0.0.0.0`. `None` for any other line.
fn dnsmasq(word: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let settings = ["address=/", "server=/", "local=/"];
    let (names, answer) = settings.iter().find_map(|it| word.strip_prefix(it))?.rsplit_once('/')?;
    let effect = match answer {
        "" => Effect::Listed,
        _ if word.starts_with("address") => {
            if answer != "#" && !is_null_address(answer) {
                out.notice(Concern::RealAddress);
            }
            Effect::Listed
        }
        "#" => Effect::Stop,
        _ => return Some(Err(Cause::Forwarding)),
    };
    // A leading dot changes nothing for dnsmasq.
    let mut names = names.split('/').map(|name| name.trim_start_matches('.'));
    Some(names.try_for_each(|name| domain(name, effect.clone(), out)))
}

pub fn is_adblock_rule(line: &str) -> bool {
    let (word, _) = split_word(line);
    let is_site = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | ',' | '~');
    let after_sites = word.trim_start_matches(is_site);
    word.starts_with("||")
        || word.starts_with("@@|")
        || ["##", "#@#", "#?#"].iter().any(|mark| after_sites.starts_with(mark))
}

/// Reads a line of a file that is known to hold adblock rules.
pub fn read_adblock(out: &mut Out) -> Result<(), Cause> {
    let line = if out.text.contains("##") { out.text } else { without_comment(out.text) };
    let is_sender = || {
        line.starts_with(char::is_alphanumeric)
            && !line.contains(['*', '#', '/', '$'])
            && (line.contains('@') || has_known_suffix(line))
    };
    match line.as_bytes() {
        [] | [b'!' | b'[', ..] => Ok(()),
        [b'|', b'|', ..] | [b'@', b'@', b'|', ..] => adblock_rule(line, out),
        _ => match (network::parse(line), sender::parse_alone(line)) {
            (Some(network), _) => Tail::default().emit(Target::Network(network), out),
            (_, Ok(target)) if is_sender() => Tail::default().emit(target, out),
            _ => {
                let (word, rest) = split_word(line);
                read(word, rest, out).unwrap_or_else(|| {
                    out.skip(PAGE_RULE);
                    Ok(())
                })
            }
        },
    }
}

/// Reads `||example.com^`, or its exception `@@||example.com^`.
fn adblock_rule(rule: &str, out: &mut Out) -> Result<(), Cause> {
    let (rule, effect) = match rule.strip_prefix("@@") {
        Some(rule) if out.is_allow_list => (rule, Effect::Allow),
        Some(rule) => (rule, Effect::Stop),
        None => (rule, Effect::Listed),
    };
    let (pattern, options) = rule.split_once('$').unwrap_or((rule, ""));
    let is_whole = |option| matches!(option, "" | "important" | "all" | "doc" | "document");
    let host = pattern.trim_start_matches('|').trim_end_matches('|');
    // Without its end mark a host is only the start of one, unless it has a real top-level domain.
    let host = host.strip_suffix(['^', '/']).or(has_known_suffix(host).then_some(host));
    let target = host.filter(|_| options.split(',').all(is_whole)).and_then(|host| {
        network::parse(host).map(Target::Network).or_else(|| sender::parse_alone(host).ok())
    });
    match target {
        Some(Target::Pattern(Pattern::Glob(glob)))
            if glob.ends_with('*') || glob.contains(['/', '^']) => {}
        Some(Target::Pattern(Pattern::Regex(_))) | None => {}
        Some(target) => return Tail::of(effect).emit(target, out),
    }
    out.skip(PAGE_RULE);
    Ok(())
}

/// A record's type and the start of its data, from what follows its name.
fn record(rest: &str) -> (&str, &str) {
    let is_ttl_or_class = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_digit()) || word.eq_ignore_ascii_case("IN")
    };
    let mut words = words(rest).skip_while(is_ttl_or_class);
    (words.next().unwrap_or_default(), words.next().unwrap_or_default())
}

pub fn is_rpz_rule(line: &str) -> bool {
    let (kind, data) = record(split_word(line).1);
    kind.eq_ignore_ascii_case("CNAME") && (matches!(data, "." | "*.") || data.starts_with("rpz-"))
}

/// The zone's own name with a dot before it. It is empty if the first lines do not give the name.
pub fn rpz_origin(head: &str) -> String {
    let named = head.lines().map(split_word).find_map(|(name, rest)| match name {
        "$ORIGIN" => Some(split_word(rest).0),
        _ => (name.ends_with('.') && record(rest).0.eq_ignore_ascii_case("SOA")).then_some(name),
    });
    named
        .filter(|name| *name != ".")
        .map_or(String::new(), |name| format!(".{}", name.trim_end_matches('.')))
}

/// Reads a line of a response policy zone: `name` is that name alone, and `*.name` its subdomains.
pub fn read_rpz(origin: &str, out: &mut Out) -> Result<(), Cause> {
    let line = out.text.split(';').next().unwrap_or_default();
    let (name, rest) = split_word(without_comment(line));
    let (kind, data) = record(rest);
    let is_rule = ["CNAME", "A", "AAAA"].iter().any(|rule| rule.eq_ignore_ascii_case(kind));
    if !is_rule || name == "@" {
        // What is left of the zone's own records is keywords, numbers and brackets.
        let is_own = !name.contains('.') || ["SOA", "NS", "TXT"].contains(&&*kind.to_uppercase());
        if is_own && !name.is_empty() {
            out.skip(ZONE_SETTING);
        }
        return if is_own { Ok(()) } else { Err(Cause::Prose) };
    }
    let name = name.trim_end_matches('.');
    let name = name.strip_suffix(origin).unwrap_or(name);
    if name.contains(".rpz-") && name.rsplit('.').next().is_some_and(|it| it.starts_with("rpz-")) {
        return Err(Cause::RpzTrigger);
    }
    let passes = matches!(data, "rpz-passthru." | "rpz-tcp-only.");
    let effect = match passes || data.strip_suffix('.') == Some(name) {
        true if out.is_allow_list => Effect::Allow,
        true => Effect::Stop,
        false => Effect::Listed,
    };
    let (name, reach) =
        name.strip_prefix("*.").map_or((name, Reach::Itself), |parent| (parent, Reach::Subdomains));
    Tail::of(effect).emit(Target::Key(Key::domain(name)?, reach), out)
}
