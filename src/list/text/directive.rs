//! Lines that start with a keyword: SpamAssassin's directives and Sendmail's tags.

use crate::entry::Effect;
use crate::list::effect::Tail;
use crate::list::sender::{self, split_word, without_comment};
use crate::list::{Cause, Out};

const CONDITIONAL_ALLOW: &str =
    "a SpamAssassin allow that holds only with SPF, DKIM or a certain relay";
const OTHER_DIRECTIVE: &str = "a SpamAssassin directive that lists no sender";
const OTHER_TAG: &str = "a Sendmail line about recipients or connections, not senders";
const COLUMN_TITLE: &str = "a column title";

const DIRECTIVES: &str = "body clear_headers describe else endif full header if ifplugin include \
    lang loadplugin meta mimeheader priority rawbody redirector_pattern report reuse score \
    shortcircuit test tflags tryplugin uri uridnsbl urirhsbl urirhssub askdns version_tag \
    all_spam_to more_spam_to fold_headers add_header remove_header rewrite_header";
const DIRECTIVE_PREFIXES: &str = "adsp_ allow_user_ asn_ auto_ bayes_ clear_ dcc_ delist_ dkim_ \
    dns_ enlist_ envelope_ freemail_ hashbl_ internal_ lock_ msa_ normalize_ ok_ originating_ \
    pyzor_ razor_ rbl_ replace_ report_ require_ required_ skip_ spf_ time_ trusted_ txrep_ \
    unsafe_ uri_ uridnsbl_ url_ use_ util_";
const SENDMAIL_TAGS: &str = "to connect spam greetpause clientconn clientrate srv_features \
    clt_features try_tls tls_srv tls_clt tls_rcpt authinfo certissuer certsubject";

enum Directive {
    Senders(Effect<'static>),
    Withdrawal,
    Other(&'static str),
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

fn directive(word: &str) -> Option<Directive> {
    let word = word.to_ascii_lowercase();
    if word.split_once(':').is_some_and(|(tag, _)| is_among(tag, SENDMAIL_TAGS)) {
        return Some(Directive::Other(OTHER_TAG));
    }
    if !word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-') {
        return None;
    }
    let word = word.replace('-', "_").replace("white", "welcome").replace("black", "block");
    let reason = match word.trim_start_matches("def_").split_once('_') {
        Some(("blocklist", "from")) => return Some(Directive::Senders(Effect::Block)),
        Some(("welcomelist", "from")) => return Some(Directive::Senders(Effect::Allow)),
        Some(("unblocklist" | "unwelcomelist", "from")) => return Some(Directive::Withdrawal),
        Some((
            "welcomelist" | "unwelcomelist",
            "auth" | "from_rcvd" | "from_spf" | "from_dkim" | "allows_relays",
        )) => CONDITIONAL_ALLOW,
        Some(("blocklist" | "welcomelist", "to" | "subject" | "uri_host" | "bounce_relays")) => {
            OTHER_DIRECTIVE
        }
        _ if is_among(&word, DIRECTIVES) => OTHER_DIRECTIVE,
        _ if DIRECTIVE_PREFIXES.split(' ').any(|start| word.starts_with(start)) => OTHER_DIRECTIVE,
        _ => return None,
    };
    Some(Directive::Other(reason))
}

pub fn is_known(word: &str) -> bool {
    directive(word).is_some()
}

/// `None` if the line starts with no known keyword.
pub fn read(line: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let (word, rest) = split_word(line);
    let directive = match word {
        "blocklist_from" | "blacklist_from" => Some(Directive::Senders(Effect::Block)),
        _ if word.contains('@') && !word.contains(':') => None,
        _ => directive(word),
    };
    match directive {
        Some(Directive::Senders(effect)) => return Some(senders(rest, &effect, out)),
        Some(Directive::Withdrawal) => return Some(Err(Cause::Withdrawal)),
        Some(Directive::Other(reason)) => out.skip(reason),
        None if crate::list::columns::is_sender_title(line) => out.skip(COLUMN_TITLE),
        None => return None,
    }
    Some(Ok(()))
}

/// Each pattern stands alone, as it does in SpamAssassin.
fn senders(text: &str, effect: &Effect, out: &mut Out) -> Result<(), Cause> {
    let mut outcome = Err(Cause::Prose);
    let words = sender::words(without_comment(text)).map(|word| word.trim_end_matches(','));
    for (index, word) in words.enumerate() {
        let emitted =
            sender::parse_alone(word).and_then(|target| Tail::of(effect.clone()).emit(target, out));
        outcome = if index == 0 { emitted } else { outcome.and(emitted) };
    }
    outcome
}
