//! Recognising regexes that are about header lines or MIME parts.

use std::sync::LazyLock;

use regex::Regex;
use regex_syntax::hir::Hir;
use regex_syntax::hir::literal::Extractor;

use super::error::RegexError;
use crate::text::regex;

/// Whether a translated regex begins with a header's name and a colon, which no address does.
pub fn begins_with_name(source: &str, outline: impl FnOnce(&str) -> Option<Hir>) -> bool {
    static LEAD: LazyLock<Regex> = LazyLock::new(|| regex(r"^(\(\?[a-z-]+\)|\^|\\s\*)*"));
    // `X-Spam-.*:` and `Subject\s*:`
    static OPEN_NAME: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^[A-Za-z]([A-Za-z-]|\\[sSwd-]|\[[^@:\]]+\]|[.*+?])*\\?:"));
    if !source.contains(':') {
        return false;
    }
    let source = &source[LEAD.find(source).map_or(0, |lead| lead.end())..];
    let is_scheme = |text: &[u8]| {
        let name = text.split(|&byte| byte == b':').next().unwrap_or_default();
        name.eq_ignore_ascii_case(b"mailto") || name.eq_ignore_ascii_case(b"smtp")
    };
    let is_name = |text: &[u8]| {
        let length = text.iter().take_while(|&&b| b.is_ascii_alphanumeric() || b == b'-').count();
        text.get(length) == Some(&b':') && text[0].is_ascii_alphabetic() && !is_scheme(text)
    };
    if OPEN_NAME.is_match(source) {
        return !is_scheme(source.as_bytes());
    }
    let starts = outline(source).map(|hir| Extractor::new().extract(&hir));
    let starts = starts.as_ref().and_then(|starts| starts.literals()).unwrap_or_default();
    !starts.is_empty() && starts.iter().all(|start| is_name(start.as_bytes()))
}

/// Why a regex cannot be honoured in full, if it is about MIME parts. Postfix applies
/// `header_checks` to their headers too.
pub fn about_mime_parts(source: &str) -> Option<RegexError> {
    static FILE_NAME: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)content\\?-.*name|^[^:]*(filename|name[^a-z]*(\\s.)?\\?=)"));
    static CONTENT: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?i)^[^:]*content\\?-\(?(\?:)?(type|disposition|transfer|description|id)")
    });
    let is_about_content = CONTENT.is_match(source);
    if (is_about_content || !source.contains(':')) && FILE_NAME.is_match(source) {
        return Some(RegexError::Attachment);
    }
    is_about_content.then_some(RegexError::MimeHeader)
}

/// Makes a line break at the end of a regex the end of the line.
pub fn end_at_line_break(source: &mut String) {
    let breaks = [r"[\r\n]", r"[\n\r]", r"\r?\n", r"\r\n", r"\n"];
    if let Some(rest) = breaks.iter().find_map(|end| source.strip_suffix(end))
        && !rest.ends_with('\\')
    {
        *source = format!("{rest}$");
    }
}
