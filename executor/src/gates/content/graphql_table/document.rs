//! Parses a GraphQL document, and works out what one of its operations selects.

use std::collections::{BTreeMap, HashMap};

use apollo_parser::cst::{self, Selection};
use apollo_parser::{Lexer, Parser, TokenKind};

use super::{too_large, unjudgeable};
use crate::gates::content::graphql::is_ambiguous;
use crate::refusal::Refusal;

/// These two limits bound the depth of recursion, in the parser and through fragments.
const MAX_NESTING: usize = 128;
const MAX_FRAGMENT_CHAIN: usize = 64;
/// A few fragments that each use the next one twice can stand for billions of fields.
const MAX_FIELDS: usize = 10_000;

pub(super) struct Document {
    operations: Vec<OperationDefinition>,
    fragments: HashMap<String, Selections>,
    /// Whether it has a directive other than `@skip` and `@include`.
    pub(super) has_other_directive: bool,
}

struct OperationDefinition {
    name: Option<String>,
    is_mutation: bool,
    selections: Selections,
}

/// What one definition selects, before its fragments are filled in.
#[derive(Default)]
struct Selections {
    size: Size,
    root_fields: Vec<String>,
    /// Each fragment that is used, and how many fields are around that place.
    spreads: Vec<(String, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    /// How many fields and fragments are selected.
    selections: usize,
    has_alias: bool,
}

/// The operation that a request runs, with its fragments filled in.
pub(super) struct Operation<'d> {
    pub(super) is_mutation: bool,
    /// The real name of each root field, and how often it is selected.
    pub(super) root_fields: BTreeMap<&'d str, usize>,
    pub(super) depth: usize,
    pub(super) has_alias: bool,
}

impl Document {
    pub(super) fn parse(text: &str) -> Result<Self, Refusal> {
        let invalid =
            |at: usize| unjudgeable(&format!("its document is not valid GraphQL, from byte {}", at + 1));
        let (mut is_directive, mut has_other_directive) = (false, false);
        for token in Lexer::new(text) {
            let token = token.map_err(|error| invalid(error.index()))?;
            has_other_directive |= is_directive && !matches!(token.data(), "skip" | "include");
            is_directive = token.kind() == TokenKind::At;
            if is_ambiguous(
                &token,
                text.as_bytes().get(token.index() + token.data().len()..).unwrap_or_default(),
            ) {
                return Err(unjudgeable(
                    "servers differ on where one of its comments or block strings ends; pass that text as a variable",
                ));
            }
        }
        let tree = Parser::new(text).recursion_limit(MAX_NESTING).parse();
        if let Some(error) = tree.errors().next() {
            return Err(if error.is_limit() {
                too_large("it is nested more than 128 deep")
            } else {
                invalid(error.index())
            });
        }
        let mut document = Self { operations: Vec::new(), fragments: HashMap::new(), has_other_directive };
        tree.document().definitions().try_for_each(|definition| document.add(definition)).ok_or_else(
            || {
                unjudgeable(
                    "its document may define only operations and fragments, each with a name of its own",
                )
            },
        )?;
        Ok(document)
    }

    fn add(&mut self, definition: cst::Definition) -> Option<()> {
        match definition {
            cst::Definition::OperationDefinition(operation) => self.operations.push(OperationDefinition {
                name: name_of(operation.name()),
                is_mutation: operation.operation_type().is_some_and(|kind| kind.mutation_token().is_some()),
                selections: Selections::of(operation.selection_set()?)?,
            }),
            cst::Definition::FragmentDefinition(fragment) => {
                let (name, selections) =
                    (name_of(fragment.fragment_name()?.name())?, Selections::of(fragment.selection_set()?)?);
                self.fragments.insert(name, selections).is_none().then_some(())?;
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn has_mutation(&self) -> bool {
        self.operations.iter().any(|operation| operation.is_mutation)
    }

    /// Chooses the operation as the specification does. A name that is nearly repeated counts as repeated, in case a
    /// server ignores case.
    pub(super) fn operation(&self, name: Option<&str>) -> Result<Operation<'_>, Refusal> {
        let may_be_chosen = |operation: &&OperationDefinition| {
            name.zip(operation.name.as_deref()).is_none_or(|(wanted, own)| wanted.eq_ignore_ascii_case(own))
        };
        let chosen = match Vec::from_iter(self.operations.iter().filter(may_be_chosen))[..] {
            [only] if name.is_none() || only.name.as_deref() == name => only,
            _ => return Err(unjudgeable("`operationName` must name exactly one of its operations")),
        };
        let size = self.size_of(&chosen.selections, 0, &mut HashMap::new())?;
        if size.selections > MAX_FIELDS {
            return Err(too_large("it selects over 10,000 fields, counting those in fragments"));
        }
        // The size is known to be small now, so the fragments can be followed one by one.
        let (mut root_fields, mut pending) = (BTreeMap::new(), vec![&chosen.selections]);
        while let Some(selections) = pending.pop() {
            selections
                .root_fields
                .iter()
                .for_each(|field| *root_fields.entry(field.as_str()).or_default() += 1);
            let at_root = selections.spreads.iter().filter(|(_, depth)| *depth == 0);
            pending.extend(at_root.filter_map(|(name, _)| self.fragments.get(name)));
        }
        Ok(Operation {
            is_mutation: chosen.is_mutation,
            root_fields,
            depth: size.depth,
            has_alias: size.has_alias,
        })
    }

    /// `known` has the sizes of the fragments that have been measured. A cycle of fragments ends at the chain's limit.
    fn size_of<'d>(
        &'d self,
        selections: &'d Selections,
        chain: usize,
        known: &mut HashMap<&'d str, Size>,
    ) -> Result<Size, Refusal> {
        if chain > MAX_FRAGMENT_CHAIN {
            return Err(unjudgeable("its fragments form a cycle, or a chain of more than 64"));
        }
        let mut size = selections.size;
        for (name, depth) in &selections.spreads {
            let inner = match (known.get(name.as_str()), self.fragments.get(name)) {
                (Some(inner), _) => *inner,
                (None, Some(fragment)) => self.size_of(fragment, chain + 1, known)?,
                (None, None) => return Err(unjudgeable("it uses a fragment that it does not define")),
            };
            known.insert(name, inner);
            size = Size {
                depth: size.depth.max(depth + inner.depth),
                selections: size.selections.saturating_add(inner.selections),
                has_alias: size.has_alias || inner.has_alias,
            };
        }
        Ok(size)
    }
}

impl Selections {
    fn of(set: cst::SelectionSet) -> Option<Self> {
        let mut selections = Self::default();
        selections.add(&set, 0).map(|()| selections)
    }

    /// Directives are ignored, so a field under `@skip` counts as selected.
    fn add(&mut self, set: &cst::SelectionSet, depth: usize) -> Option<()> {
        for selection in set.selections() {
            self.size.selections += 1;
            match selection {
                Selection::Field(field) => {
                    let name = name_of(field.name())?;
                    self.size.has_alias |=
                        field.alias().is_some_and(|alias| name_of(alias.name()).as_ref() != Some(&name));
                    self.size.depth = self.size.depth.max(depth + 1);
                    self.root_fields.extend((depth == 0).then_some(name));
                    field.selection_set().iter().try_for_each(|inner| self.add(inner, depth + 1))?;
                }
                Selection::InlineFragment(fragment) => self.add(&fragment.selection_set()?, depth)?,
                Selection::FragmentSpread(spread) => {
                    self.spreads.push((name_of(spread.fragment_name()?.name())?, depth))
                }
            }
        }
        Some(())
    }
}

fn name_of(name: Option<cst::Name>) -> Option<String> {
    Some(name?.ident_token()?.text().to_owned())
}
