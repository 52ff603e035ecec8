//! Sparing classes such as `[\w.-]` and `[\s\S]` the folding of case, which visits each of their
//! up to a million characters and cannot change them.

use regex_syntax::ast::{
    Ast, ClassSet, ClassSetItem, Flag, Flags, FlagsItem, FlagsItemKind, Group, GroupKind,
};

/// Puts each such class into `(?-i:...)`.
pub fn exempt_classes(ast: &mut Ast) {
    match ast {
        Ast::Repetition(repetition) => exempt_classes(&mut repetition.ast),
        Ast::Group(group) => exempt_classes(&mut group.ast),
        Ast::Alternation(choices) => choices.asts.iter_mut().for_each(exempt_classes),
        Ast::Concat(parts) => parts.asts.iter_mut().for_each(exempt_classes),
        Ast::ClassBracketed(class) if matches!(&class.kind, ClassSet::Item(item) if is_alike_in_any_case(item)) =>
        {
            let span = class.span;
            let items = [FlagsItemKind::Negation, FlagsItemKind::Flag(Flag::CaseInsensitive)];
            let flags = Flags { span, items: items.map(|kind| FlagsItem { span, kind }).into() };
            let class = Box::new(std::mem::replace(ast, Ast::empty(span)));
            *ast = Ast::group(Group { span, kind: GroupKind::NonCapturing(flags), ast: class });
        }
        _ => {}
    }
}

fn is_alike_in_any_case(item: &ClassSetItem) -> bool {
    match item {
        ClassSetItem::Perl(_) => true,
        ClassSetItem::Literal(literal) => literal.c.is_ascii() && !literal.c.is_alphabetic(),
        ClassSetItem::Range(range) => range.end.c < 'A',
        ClassSetItem::Union(union) => union.items.iter().all(is_alike_in_any_case),
        _ => false,
    }
}
