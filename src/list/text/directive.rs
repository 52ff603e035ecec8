//! Lines that start with a keyword: SpamAssassin's directives and Sendmail's tags.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use super::heading;
use crate::address::{KeyKind, are_aligned, canonical_domain};
use crate::entry::{Effect, Field, FieldSet, Reach, Target, Verified};
use crate::list::columns::is_sender_title;
use crate::list::out::{COLUMN_TITLE, HEADING};
use crate::list::sender;
use crate::list::tail::Tail;
use crate::list::words::{split_word, without_comment, words};
use crate::list::{Cause, Concern, Out};

const RELAY_ALLOW: &str = "a SpamAssassin allow that holds only with a certain relay";
const FOREIGN_SIGNER: &str = "a SpamAssassin allow for the signature of another domain";
const DEFAULT_ALLOW: &str = "a SpamAssassin def_ allow, which counts only with verified = true";
const OTHER_DIRECTIVE: &str = "a SpamAssassin directive that lists no sender";
const OTHER_TAG: &str = "a Sendmail line about recipients, limits or TLS";

static LISTS: [(&str, Effect); 4] = [
    ("blocklist_", Effect::Block),
    ("blacklist_", Effect::Block),
    ("welcomelist_", Effect::Allow),
    ("whitelist_", Effect::Allow),
];
const DIRECTIVES: &str = "body clear_headers describe else endif full header if ifplugin \
    lang loadplugin meta mimeheader priority rawbody redirector_pattern report reuse score \
    shortcircuit test tflags tryplugin uri uridnsbl urirhsbl urirhssub askdns version_tag \
    all_spam_to more_spam_to fold_headers add_header remove_header rewrite_header";
/// Prefixes, each of which stands for all directives that start with it.
const DIRECTIVE_PREFIXES: &str = "adsp_ allow_ asn_ auto_ bayes_ clear_ dcc_ delist_ dkim_ \
    dns_ enlist_ envelope_ freemail_ hashbl_ internal_ lock_ msa_ normalize_ ok_ originating_ \
    pyzor_ razor_ rbl_ replace_ report_ require_ required_ skip_ spf_ time_ trusted_ txrep_ \
    unsafe_ uri_ uridnsbl_ url_ use_ util_";
const SENDMAIL_TAGS: &str = "to: spam: greetpause: clientconn: clientrate: srv_features: \
    clt_features: try_tls: tls_srv: tls_clt: tls_rcpt: authinfo: certissuer: certsubject:";

static KEYWORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    [DIRECTIVES, DIRECTIVE_PREFIXES, SENDMAIL_TAGS].iter().flat_map(|all| all.split(' ')).collect()
});

/// What a keyword does.
enum Directive {
    Senders(&'static Effect<'static>, Option<Verified>),
    Withdrawal,
    /// A directive that is not supported, and may list entries.
    Unread(Concern),
    Other(&'static str),
}

fn directive(word: &str, needs_proof: bool) -> Option<Directive> {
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
    if word == "include" {
        return Some(Directive::Unread(Concern::Include));
    }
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
    let is_default_allow = word.starts_with("def_") && *effect == Effect::Allow;
    match rest {
        "from" | "auth" | "from_spf" | "from_dkim" if withdrawn.is_some() => {
            Some(Directive::Withdrawal)
        }
        // In SpamAssassin a `def_` allow only lowers the score.
        "from" | "auth" | "from_spf" | "from_dkim" if is_default_allow && !needs_proof => {
            Some(Directive::Other(DEFAULT_ALLOW))
        }
        "from" => Some(Directive::Senders(effect, None)),
        "auth" => Some(Directive::Senders(effect, Some(Verified::Yes))),
        "from_spf" => Some(Directive::Senders(effect, Some(Verified::Spf))),
        "from_dkim" => Some(Directive::Senders(effect, Some(Verified::Dkim))),
        "from_rcvd" | "allows_relays" => Some(Directive::Other(RELAY_ALLOW)),
        "subject" | "uri_host" => Some(Directive::Unread(Concern::OtherField)),
        "to" | "bounce_relays" => Some(Directive::Other(OTHER_DIRECTIVE)),
        _ => None,
    }
}

/// Whether the line is a SpamAssassin directive with a value.
pub fn is_spamassassin(line: &str) -> bool {
    let (word, value) = split_word(line);
    !without_comment(value).is_empty() && !word.contains(':') && directive(word, false).is_some()
}

/// Reads a line that starts with a keyword, or is a title or heading. `None` for any other.
pub fn read(line: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let (word, rest) = split_word(line);
    match directive(word, out.needs_proof) {
        Some(Directive::Senders(effect, verified)) => {
            let mut tail = Tail::of(effect.clone());
            tail.conditions.verified = verified;
            match (verified, without_comment(rest)) {
                (Some(Verified::Dkim), text) => match author_who_signs(text) {
                    Some(author) => return Some(senders(author, &tail, out)),
                    None => out.skip(FOREIGN_SIGNER),
                },
                (_, text) => return Some(senders(text, &tail, out)),
            }
        }
        Some(Directive::Withdrawal) => return Some(Err(Cause::Withdrawal)),
        Some(Directive::Unread(concern)) => {
            out.notice(concern);
            out.skip(OTHER_DIRECTIVE);
        }
        Some(Directive::Other(reason)) => out.skip(reason),
        None if is_sender_title(line) => out.skip(COLUMN_TITLE),
        None if heading::is_harmless(line, out.is_allow_list) => out.skip(HEADING),
        None => return None,
    }
    Some(Ok(()))
}

/// The author in `AUTHOR [SIGNER]`. `None` if the signer is not aligned with the author's domain.
fn author_who_signs(text: &str) -> Option<&str> {
    let (author, signer) = split_word(text);
    let domain = |text| canonical_domain(str::trim_start_matches(text, ['*', '.']));
    let own = domain(author.rsplit('@').next().unwrap_or(author));
    (signer.is_empty() || are_aligned(&own, &domain(signer))).then_some(author)
}

/// Emits the patterns of a directive. Each stands alone, as it does in SpamAssassin.
fn senders(text: &str, tail: &Tail, out: &mut Out) -> Result<(), Cause> {
    out.fields = FieldSet::of(Field::Sender);
    let words = words(text).map(|word| word.trim_end_matches(','));
    let outcomes = words.map(|word| {
        let target = sender::parse_alone(word)?;
        // In SpamAssassin a pattern must match the whole address.
        let is_mailbox =
            matches!(&target, Target::Key(key, Reach::Both) if key.kind() == KeyKind::Mailbox);
        if !is_mailbox && !word.contains(['*', '?']) {
            if tail.effect == Effect::Allow {
                return Err(Cause::DeadAllow);
            }
            out.notice(Concern::DeadInSpamAssassin);
        }
        tail.clone().emit(target, out)
    });
    outcomes.reduce(Result::and).unwrap_or(Err(Cause::Prose))
}
