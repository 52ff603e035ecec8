//! Shortcuts for ignoring case, where the regex library would be slow to do so.

use std::sync::LazyLock;

use regex_syntax::ast::{
    Ast, ClassBracketed, ClassSet, ClassSetItem, ClassSetRange, ClassSetUnion, ClassUnicodeKind,
    ClassUnicodeOpKind, Concat, Flag, Flags, FlagsItem, FlagsItemKind, Group, GroupKind, Literal,
    LiteralKind,
};
use regex_syntax::hir::translate::Translator;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::mode::Mode;

/// The library folds a range of fewer characters quickly enough.
const WIDE_RANGE: u32 = 1000;

/// The characters that have another case.
static CASED: LazyLock<ClassUnicode> = LazyLock::new(|| {
    let class = regex_syntax::parse(r"\p{Changes_When_Casemapped}").ok().and_then(into_class);
    class.expect("Unicode has this property")
});

/// Folds the case of wide classes such as `[a\S]`, and of plain text if the regex will only see lower
/// case. Each is then wrapped in `(?-i:...)`, so that the library does not fold it again: it would
/// visit each of up to a million characters of a class, and make a class of each letter of a text.
///
/// A regex that switches off case folding or Unicode anywhere is left alone.
pub fn fold_case(ast: &mut Ast, mode: Mode) {
    let mut classes = Vec::new();
    if find_classes(ast, &mut classes) {
        classes.into_iter().for_each(fold_if_wide);
        if mode == Mode::Address {
            lower_ascii_runs(ast);
        }
    }
}

/// Puts each run of ASCII characters into lower case.
fn lower_ascii_runs(ast: &mut Ast) {
    let is_ascii = |ast: &Ast| matches!(ast, Ast::Literal(literal) if literal.c.is_ascii());
    match ast {
        Ast::Repetition(repetition) => lower_ascii_runs(&mut repetition.ast),
        Ast::Group(group) => lower_ascii_runs(&mut group.ast),
        Ast::Alternation(choices) => choices.asts.iter_mut().for_each(lower_ascii_runs),
        Ast::Concat(concat) => {
            let mut parts = std::mem::take(&mut concat.asts).into_iter().peekable();
            while let Some(mut part) = parts.next() {
                if is_ascii(&part) {
                    let rest = std::iter::from_fn(|| parts.next_if(is_ascii));
                    let mut asts: Vec<_> = std::iter::once(part).chain(rest).collect();
                    for ast in &mut asts {
                        if let Ast::Literal(literal) = ast {
                            literal.c.make_ascii_lowercase();
                        }
                    }
                    part = case_sensitive(Ast::concat(Concat { span: concat.span, asts }));
                } else {
                    lower_ascii_runs(&mut part);
                }
                concat.asts.push(part);
            }
        }
        _ => {}
    }
}

/// Wraps a part of a regex in `(?-i:...)`.
fn case_sensitive(ast: Ast) -> Ast {
    let span = *ast.span();
    let items = [FlagsItemKind::Negation, FlagsItemKind::Flag(Flag::CaseInsensitive)];
    let flags = Flags { span, items: items.map(|kind| FlagsItem { span, kind }).into() };
    Ast::group(Group { span, kind: GroupKind::NonCapturing(flags), ast: Box::new(ast) })
}

/// Collects the classes of a regex. Returns false if flags change what a class means.
fn find_classes<'a>(ast: &'a mut Ast, found: &mut Vec<&'a mut Ast>) -> bool {
    let are_usual = |flags: &Flags| {
        [Flag::CaseInsensitive, Flag::Unicode].iter().all(|&it| flags.flag_state(it) != Some(false))
    };
    match ast {
        Ast::ClassBracketed(_) | Ast::ClassUnicode(_) => {
            found.push(ast);
            true
        }
        Ast::Flags(set) => are_usual(&set.flags),
        Ast::Repetition(repetition) => find_classes(&mut repetition.ast, found),
        Ast::Group(group) => {
            group.flags().is_none_or(are_usual) && find_classes(&mut group.ast, found)
        }
        Ast::Alternation(choices) => choices.asts.iter_mut().all(|ast| find_classes(ast, found)),
        Ast::Concat(parts) => parts.asts.iter_mut().all(|ast| find_classes(ast, found)),
        _ => true,
    }
}

fn fold_if_wide(ast: &mut Ast) {
    let mut item = match ast {
        Ast::ClassBracketed(class) if is_wide(&class.kind) => {
            ClassSetItem::Bracketed(class.clone())
        }
        Ast::ClassUnicode(class) => ClassSetItem::Unicode((**class).clone()),
        _ => return,
    };
    // A class that cannot be translated is left for the library to report.
    if fold(&mut item).is_some() {
        *ast = case_sensitive(Ast::class_bracketed(bracketed(item, false)));
    }
}

fn is_wide(set: &ClassSet) -> bool {
    fn is_wide_item(item: &ClassSetItem) -> bool {
        match item {
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) => false,
            ClassSetItem::Range(range) => range.end.c as u32 - range.start.c as u32 >= WIDE_RANGE,
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Union(union) => union.items.iter().any(is_wide_item),
            ClassSetItem::Perl(_) | ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_) => true,
        }
    }
    match set {
        ClassSet::Item(item) => is_wide_item(item),
        ClassSet::BinaryOp(_) => true,
    }
}

fn fold_set(set: &mut ClassSet) -> Option<()> {
    match set {
        ClassSet::Item(item) => fold(item),
        ClassSet::BinaryOp(both) => fold_set(&mut both.lhs).and(fold_set(&mut both.rhs)),
    }
}

/// Adds the other cases to one item of a class. It does so before any negation, as the library
/// does.
fn fold(item: &mut ClassSetItem) -> Option<()> {
    let is_negated = match item {
        // `\w`, `\d` and `\s` hold every case already.
        ClassSetItem::Empty(_) | ClassSetItem::Perl(_) => return Some(()),
        ClassSetItem::Literal(Literal { c, .. }) if c.is_ascii() && !c.is_alphabetic() => {
            return Some(());
        }
        ClassSetItem::Bracketed(class) => return fold_set(&mut class.kind),
        ClassSetItem::Union(union) => return union.items.iter_mut().try_for_each(fold),
        ClassSetItem::Literal(_) | ClassSetItem::Range(_) => false,
        ClassSetItem::Ascii(class) => std::mem::take(&mut class.negated),
        ClassSetItem::Unicode(class) => match class.kind {
            ClassUnicodeKind::NamedValue { op: ClassUnicodeOpKind::NotEqual, .. } => return None,
            _ => std::mem::take(&mut class.negated),
        },
    };
    let alone = Ast::class_bracketed(bracketed(item.clone(), false));
    let own = into_class(Translator::new().translate("", &alone).ok()?)?;
    let mut others = own.clone();
    others.intersect(&CASED);
    others.case_fold_simple();
    others.difference(&own);

    let span = *item.span();
    let end = |c| Literal { span, kind: LiteralKind::Verbatim, c };
    let ranges = others.iter().map(|range| ClassSetRange {
        span,
        start: end(range.start()),
        end: end(range.end()),
    });
    let items = ranges.map(ClassSetItem::Range).chain([item.clone()]).collect();
    let all = ClassSetItem::Union(ClassSetUnion { span, items });
    *item = ClassSetItem::Bracketed(Box::new(bracketed(all, is_negated)));
    Some(())
}

fn bracketed(item: ClassSetItem, negated: bool) -> ClassBracketed {
    ClassBracketed { span: *item.span(), negated, kind: ClassSet::Item(item) }
}

fn into_class(hir: Hir) -> Option<ClassUnicode> {
    match hir.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        HirKind::Literal(literal) => {
            let letters = str::from_utf8(&literal.0).ok()?.chars();
            Some(ClassUnicode::new(letters.map(|c| ClassUnicodeRange::new(c, c))))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use regex_syntax::ast::parse::Parser;
    use regex_syntax::hir::translate::TranslatorBuilder;

    use super::*;

    #[test]
    fn classes_come_out_as_the_library_folds_them() {
        let classes = r"[a\S] [^k\W] [\w.-] [\pL0-9] \p{Lu} \P{Ll} [\P{Lu}é] [[:^lower:]ß] [^[^a-f]A] [\w--k]
            [\pL&&[^A-Z]] [\x{80}-\x{10FFFF}] [\d[:upper:]] \p{sc!=Greek} (?-i)[A\d] (?-i:a)[B\d] (?-u)[k\d] \P{Any}";
        for text in classes.split_whitespace() {
            let translate = |ast: &Ast| {
                TranslatorBuilder::new()
                    .case_insensitive(true)
                    .build()
                    .translate(text, ast)
                    .unwrap()
            };
            let mut ast = Parser::new().parse(text).unwrap();
            let expected = translate(&ast);
            fold_case(&mut ast, Mode::Unicode);
            assert!(translate(&ast) == expected, "{text}");
        }
    }

    #[test]
    fn no_other_character_has_another_case() {
        let mut uncased = CASED.clone();
        uncased.negate();
        let mut folded = uncased.clone();
        folded.case_fold_simple();
        assert!(folded == uncased);
    }
}
