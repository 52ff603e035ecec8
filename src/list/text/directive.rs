//! Lines that start with a keyword: SpamAssassin's directives and Sendmail's tags.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use crate::address::KeyKind;
use crate::entry::{Effect, Field, FieldSet, Reach, Target};
use crate::list::columns::{is_sender_title, side};
use crate::list::sender;
use crate::list::tail::Tail;
use crate::list::words::{split_word, without_comment, words};
use crate::list::{Cause, Concern, Out};

const CONDITIONAL_ALLOW: &str =
    "a SpamAssassin allow that holds only with SPF, DKIM or a certain relay";
const OTHER_DIRECTIVE: &str = "a SpamAssassin directive that lists no sender";
const OTHER_TAG: &str = "a Sendmail line about recipients, limits or TLS";
const HEADING: &str = "a heading";
const COLUMN_TITLE: &str = "a column title";

static LISTS: [(&str, Effect); 4] = [
    ("blocklist_", Effect::Block),
    ("blacklist_", Effect::Block),
    ("welcomelist_", Effect::Allow),
    ("whitelist_", Effect::Allow),
];
const DIRECTIVES: &str = "body clear_headers describe else endif full header if ifplugin include \
    lang loadplugin meta mimeheader priority rawbody redirector_pattern report reuse score \
    shortcircuit test tflags tryplugin uri uridnsbl urirhsbl urirhssub askdns version_tag \
    all_spam_to more_spam_to fold_headers add_header remove_header rewrite_header";
/// Each stands for all directives that start with it.
const DIRECTIVE_PREFIXES: &str = "adsp_ allow_ asn_ auto_ bayes_ clear_ dcc_ delist_ dkim_ \
    dns_ enlist_ envelope_ freemail_ hashbl_ internal_ lock_ msa_ normalize_ ok_ originating_ \
    pyzor_ razor_ rbl_ replace_ report_ require_ required_ skip_ spf_ time_ trusted_ txrep_ \
    unsafe_ uri_ uridnsbl_ url_ use_ util_";
const SENDMAIL_TAGS: &str = "to: spam: greetpause: clientconn: clientrate: srv_features: \
    clt_features: try_tls: tls_srv: tls_clt: tls_rcpt: authinfo: certissuer: certsubject:";

static KEYWORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    [DIRECTIVES, DIRECTIVE_PREFIXES, SENDMAIL_TAGS].iter().flat_map(|all| all.split(' ')).collect()
});

enum Directive {
    Senders(&'static Effect<'static>),
    Withdrawal,
    Other(&'static str),
}

fn directive(word: &str) -> Option<Directive> {
    let is_keyword_byte = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let length = word.bytes().take_while(is_keyword_byte).count();
    if word[length..].starts_with(':') {
        let tag = word[..=length].to_ascii_lowercase();
        return KEYWORDS.contains(&*tag).then_some(Directive::Other(OTHER_TAG));
    }
    if length < word.len() {
        return None;
    }
    let is_plain = !word.bytes().any(|byte| byte == b'-' || byte.is_ascii_uppercase());
    let word =
        if is_plain { Cow::from(word) } else { word.to_ascii_lowercase().replace('-', "_").into() };
    let name = word.strip_prefix("def_").unwrap_or(&word);
    let withdrawn = name.strip_prefix("un");
    let list = LISTS.iter().find_map(|(prefix, effect)| {
        Some((effect, withdrawn.unwrap_or(name).strip_prefix(prefix)?))
    });
    let Some((effect, rest)) = list else {
        let prefix = word.split_inclusive('_').next()?;
        let is_known = KEYWORDS.contains(prefix) || KEYWORDS.contains(&*word);
        return is_known.then_some(Directive::Other(OTHER_DIRECTIVE));
    };
    match rest {
        "from" if withdrawn.is_some() => Some(Directive::Withdrawal),
        "from" => Some(Directive::Senders(effect)),
        "auth" | "from_rcvd" | "from_spf" | "from_dkim" | "allows_relays" => {
            Some(Directive::Other(CONDITIONAL_ALLOW))
        }
        "to" | "subject" | "uri_host" | "bounce_relays" => Some(Directive::Other(OTHER_DIRECTIVE)),
        _ => None,
    }
}

/// As in YAML. One that says "allowed" is not passed over in silence.
fn is_heading(line: &str) -> bool {
    let is_key = |key: &str| key.chars().all(|c| c.is_alphabetic() || c == '_' || c == '-');
    line == "---" || line.strip_suffix(':').is_some_and(is_key) && side(line) != Some(Effect::Allow)
}

/// `None` if the line starts with no known keyword.
pub fn read(line: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let (word, rest) = split_word(line);
    match directive(word) {
        Some(Directive::Senders(effect)) => return Some(senders(rest, effect, out)),
        Some(Directive::Withdrawal) => return Some(Err(Cause::Withdrawal)),
        Some(Directive::Other(reason)) => out.skip(reason),
        None if is_sender_title(line) => out.skip(COLUMN_TITLE),
        None if is_heading(line) => out.skip(HEADING),
        None => return None,
    }
    Some(Ok(()))
}

/// Each pattern stands alone, as it does in SpamAssassin.
fn senders(text: &str, effect: &Effect, out: &mut Out) -> Result<(), Cause> {
    out.fields = FieldSet::of(Field::Sender);
    let words = words(without_comment(text)).map(|word| word.trim_end_matches(','));
    let outcomes = words.map(|word| {
        let target = sender::parse_alone(word)?;
        // There a pattern must match the whole address.
        let is_mailbox =
            matches!(&target, Target::Key(key, Reach::Both) if key.kind() == KeyKind::Mailbox);
        if !is_mailbox && !word.contains(['*', '?']) {
            if *effect == Effect::Allow {
                return Err(Cause::DeadAllow);
            }
            out.notice(Concern::DeadInSpamAssassin);
        }
        Tail::of(effect.clone()).emit(target, out)
    });
    outcomes.reduce(Result::and).unwrap_or(Err(Cause::Prose))
}
