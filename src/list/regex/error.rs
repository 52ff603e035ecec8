//! What can be wrong with a regex line.

use crate::entry::Oversized;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegexError {
    #[error(
        "back-references, atomic groups and possessive repeats of a group cannot be honoured; \
         write out what they stand for"
    )]
    Feature,
    #[error("the regex is not valid; check its brackets and backslashes")]
    Syntax,
    #[error(transparent)]
    Size(Oversized),
    #[error(
        "in a regexp: table this backslash and letter match only the letter; \
         write a class such as [0-9], or set format = \"pcre\""
    )]
    Escape,
    #[error(
        "\\< and \\> are brackets in a pcre: table and the ends of a word in a regexp: table, \
         so both count here; set format = \"pcre\" or \"regexp\""
    )]
    Bracket,
    #[error(
        "\\< and \\> are brackets in a pcre: table and the ends of a word in a regexp: table; \
         set format = \"pcre\" or \"regexp\""
    )]
    NegatedBracket,
    #[error("the regex flag is unknown, or is x outside format = \"pcre\"; rewrite it without")]
    Flag,
    #[error(
        "the regex asks for capitals, but senders and host names are matched in lower case; \
         make it ignore case, or remove it"
    )]
    Capitals,
    #[error(
        "the regex asks for a line break, but header lines are matched one by one and unfolded; \
         write \\s or $ instead"
    )]
    LineBreak,
    #[error(
        "the regex asks for more of a link than its host, which is all that is matched; \
         write it for the host alone"
    )]
    Path,
    #[error(
        "this ! could make an exception, or list all that does not match; \
         write /regex/ DUNNO for the one, or !/regex/ and an action for the other"
    )]
    BareNegation,
    #[error(
        "this rule is about the file names of attachments, which are not matched; \
         leave it with the mail server"
    )]
    Attachment,
    #[error(
        "this rule applies to the message's own header only, not to those of its attachments and \
         other parts; leave it with the mail server, or write header: before it"
    )]
    MimeHeader,
    #[error("the if above this line cannot be honoured; correct that, or merge it into this regex")]
    Condition,
    #[error("this if is too long, or too deep in others; merge it into each regex inside")]
    LargeCondition,
    #[error(
        "not applied, because an exception above it could not be read and it would now block \
         too much; rewrite that exception"
    )]
    AfterLostException,
}

impl RegexError {
    /// Whether a line that blocks is applied all the same.
    pub fn keeps_block(self) -> bool {
        matches!(self, Self::Bracket | Self::MimeHeader)
    }
}
