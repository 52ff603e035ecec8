//! The rules of `docs/verdicts.md`, asked of the library.

mod model;
mod others;

use std::fs;
use std::sync::Arc;

use bloomgate::action::Action;
use bloomgate::address::{Address, HashKind, Key};
use bloomgate::compile::{CompileOptions, Job, SourceFile};
use bloomgate::decision::{
    Fate, List, ListKind, ListRules, OnError, Query, Rulebook, Sender, SiteRules, Step,
};
use bloomgate::index::Draft;
use bloomgate::verdict::{Origin, Verdict};
use bloomgate::wait::Wait;

fn compiled(rules: ListRules, text: &str, options: &CompileOptions) -> (List, Draft) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let draft = Draft::unnamed().unwrap();
    let index = Job::new(&SourceFile::all_in(file.path()).unwrap(), options).run(&draft).unwrap();
    assert_eq!(index.summary().problems.messages().next(), None);
    index.load().unwrap();
    (List::new(rules, Arc::new(index), None).unwrap(), draft)
}

fn list(rules: ListRules, text: &str) -> List {
    compiled(rules, text, &CompileOptions::default()).0
}

fn blocking(action: Action) -> ListRules {
    ListRules { action, ..ListRules::new(action.name(), ListKind::Block) }
}

fn allowing() -> ListRules {
    ListRules::new("allow", ListKind::Allow)
}

fn rulebook(lists: impl IntoIterator<Item = List>) -> Rulebook {
    Rulebook::new(SiteRules::default(), lists.into_iter().collect(), false)
}

/// A list whose filter is loaded and whose file is then lost.
fn unreadable(rules: ListRules, text: &str) -> List {
    let (list, draft) = compiled(rules, text, &CompileOptions::default());
    draft.file().set_len(0).unwrap();
    list
}

fn in_from(address: &str) -> Sender<'_> {
    Sender { address: Address::parse(address), origin: Origin::Header("From".into()) }
}

/// The action, `pass` or `unknown`.
fn answer(rulebook: &Rulebook, query: &Query) -> &'static str {
    match rulebook.decide(query, Wait::Allowed).unwrap().verdict() {
        Verdict::Block(hit) => hit.action.name(),
        other => other.name(),
    }
}

fn for_sender(rulebook: &Rulebook, sender: &str) -> &'static str {
    answer(rulebook, &Query { senders: &[Sender::typed(sender)], ..Query::default() })
}

#[test]
fn false_hits_reach_the_disk_and_block_nobody() {
    let text: String = (0..2000).map(|number| format!("listed{number}@example.com\n")).collect();
    let mut options = CompileOptions::default();
    options.filter.false_positive_rate = Some(0.5);
    let rulebook = rulebook([compiled(blocking(Action::Reject), &text, &options).0]);
    let mut false_hits = 0;
    for number in 0..2000 {
        let clean = format!("clean{number}@example.com");
        let (decision, steps) =
            rulebook.trace(&Query { senders: &[Sender::typed(&clean)], ..Query::default() });
        assert_eq!(decision.verdict(), Verdict::Pass);
        false_hits += steps.iter().filter(|step| matches!(step, Step::FalseHit { .. })).count();
        assert_eq!(for_sender(&rulebook, &format!("listed{number}@example.com")), "reject");
    }
    assert!((800..1200).contains(&false_hits), "{false_hits}");
}

#[test]
fn a_failed_read_is_unknown_only_where_it_could_change_the_result() {
    let broken_block = || unreadable(blocking(Action::Reject), "a@x.test\ny.test");
    let sound_allow = list(allowing(), "friend@y.test");
    let lists = rulebook([broken_block(), sound_allow, list(blocking(Action::Reject), "b@y.test")]);
    assert_eq!(for_sender(&lists, "a@x.test"), "unknown");
    assert_eq!(for_sender(&lists, "clean@z.test"), "pass");
    assert_eq!(for_sender(&lists, "friend@y.test"), "pass");
    assert_eq!(for_sender(&lists, "b@y.test"), "reject");

    let broken_allow = rulebook([
        list(blocking(Action::Reject), "x.test"),
        unreadable(allowing(), "a@x.test\na@y.test"),
    ]);
    assert_eq!(for_sender(&broken_allow, "a@x.test"), "unknown");
    assert_eq!(for_sender(&broken_allow, "a@y.test"), "pass");

    let site = SiteRules { on_error: OnError::Accept, ..SiteRules::default() };
    assert_eq!(for_sender(&Rulebook::new(site, vec![broken_block()], false), "a@x.test"), "pass");
}

#[test]
fn blocks_are_deferred_until_an_allow_feed_has_loaded() {
    let lists = vec![list(blocking(Action::Reject), "x.test")];
    let rulebook = Rulebook::new(SiteRules::default(), lists, true);
    assert_eq!(
        [for_sender(&rulebook, "a@x.test"), for_sender(&rulebook, "a@y.test")],
        ["defer", "pass"]
    );
}

#[test]
fn an_allowed_address_inside_a_wrapper_does_not_excuse_the_forwarder() {
    let rulebook = rulebook([
        list(blocking(Action::Reject), "forwarder.test\nbad@x.test"),
        list(allowing(), "good@x.test"),
    ]);
    assert_eq!(for_sender(&rulebook, "SRS0=HHH=TT=x.test=good@forwarder.test"), "reject");
    assert_eq!(for_sender(&rulebook, "SRS0=HHH=TT=x.test=bad@other.test"), "reject");
    assert_eq!(for_sender(&rulebook, "SRS0=HHH=TT=x.test=good@other.test"), "pass");
}

#[test]
fn an_access_line_covers_headers_only_if_its_list_says_so() {
    let query = Query { senders: &[in_from("a@x.test")], ..Query::default() };
    assert_eq!(answer(&rulebook([list(blocking(Action::Reject), "x.test HOLD")]), &query), "pass");
    let with_headers = ListRules { headers: Some(vec!["from".into()]), ..blocking(Action::Reject) };
    assert_eq!(answer(&rulebook([list(with_headers, "x.test HOLD")]), &query), "quarantine");
}

#[test]
fn dunno_ends_the_search_in_its_own_list_only() {
    let access = || list(blocking(Action::Reject), "a@x.test DUNNO\nx.test REJECT");
    assert_eq!(for_sender(&rulebook([access()]), "a@x.test"), "pass");
    assert_eq!(
        for_sender(&rulebook([access(), list(blocking(Action::Tag), "x.test")]), "a@x.test"),
        "tag"
    );
}

#[test]
fn a_hashed_question_finds_mailboxes_only_with_allows_applied() {
    let options = CompileOptions { sha1_keys: true, ..CompileOptions::default() };
    let blocks = compiled(blocking(Action::Reject), "a@x.test\nb@x.test\ny.test", &options).0;
    let rulebook = rulebook([blocks, compiled(allowing(), "b@x.test", &options).0]);
    for kind in [HashKind::Sha1, HashKind::Sha256] {
        let verdict = |key| {
            rulebook
                .decide_hash(&Key::parse(key).unwrap().digest(kind), Wait::Allowed)
                .unwrap()
                .verdict()
                .name()
        };
        assert_eq!(
            ["a@x.test", "b@x.test", "y.test", "a@y.test"].map(verdict),
            ["block", "pass", "pass", "pass"]
        );
    }
}

/// What becomes of a message from `a@x.test`, named in its header.
fn fate(rulebook: &Rulebook, recipients: &[&str]) -> String {
    let addresses: Vec<_> = recipients.iter().map(|text| Address::parse(text)).collect();
    let query = Query { senders: &[in_from("a@x.test")], ..Query::default() };
    match rulebook.decide_message(&query, &addresses, Wait::Allowed).unwrap().fate() {
        Fate::Unknown(_) => "unknown".into(),
        Fate::Refuse(hit) => hit.action.to_string(),
        Fate::Deliver { removed, tags, .. } => {
            let tagged: Vec<_> = tags.iter().map(|tag| tag.recipient).collect();
            format!("removed {removed:?} tagged {tagged:?}")
        }
    }
}

#[test]
fn each_recipient_has_its_own_verdict() {
    let blocks = || list(blocking(Action::Reject), "a@x.test recipient=no@r.test");
    let lists = rulebook([blocks(), list(blocking(Action::Tag), "x.test recipient=junk@r.test")]);
    assert_eq!(fate(&lists, &["no@r.test"]), "reject");
    assert_eq!(
        fate(&lists, &["yes@r.test", "no+tag@r.test", "junk@r.test"]),
        "removed [1] tagged [Some(2)]"
    );

    let half_read = rulebook([
        blocks(),
        unreadable(blocking(Action::Reject), "a@x.test recipient=lost@r.test"),
    ]);
    assert_eq!(fate(&half_read, &["no@r.test", "lost@r.test"]), "unknown");
}

#[test]
fn a_header_hit_spares_a_message_only_if_all_its_recipients_are_exempt() {
    let lists = rulebook([list(blocking(Action::Reject), "a@x.test")]);
    assert_eq!(fate(&lists, &["postmaster@r.test", "abuse@r.test"]), "removed [] tagged []");
    assert_eq!(fate(&lists, &["postmaster@r.test", "user@r.test"]), "reject");
}

#[test]
fn a_tag_names_recipients_only_where_they_differ() {
    let general = rulebook([list(blocking(Action::Tag), "x.test\nx.test recipient=no@r.test OK")]);
    assert_eq!(
        fate(&general, &["a@r.test", "b@r.test", "abuse@r.test"]),
        "removed [] tagged [None]"
    );
    assert_eq!(fate(&general, &["a@r.test", "no@r.test"]), "removed [] tagged [Some(0)]");
    assert_eq!(fate(&general, &[]), "removed [] tagged [None]");

    let scoped = rulebook([list(blocking(Action::Tag), "x.test recipient=r.test")]);
    assert_eq!(fate(&scoped, &["a@r.test", "b@r.test"]), "removed [] tagged [None]");
    assert_eq!(fate(&scoped, &["a@r.test"]), "removed [] tagged [Some(0)]");
    assert_eq!(fate(&scoped, &["a@r.test", "b@other.test"]), "removed [] tagged [Some(0)]");

    let each = "x.test recipient=a@r.test\nx.test recipient=b@r.test";
    let each = rulebook([list(blocking(Action::Tag), each)]);
    assert_eq!(fate(&each, &["a@r.test", "b@r.test"]), "removed [] tagged [Some(0), Some(1)]");
}
