//! Tokenizes a formula and walks its syntax tree.
//!
//! This is the only file of the crate that uses minijinja's `unstable_machinery`, whose API can
//! change in any release. None of its types may appear in what this file exports.

use std::ops::Range;

use minijinja::Error;
use minijinja::machinery::ast::{self, BinOpKind, CallArg, Expr, Stmt, UnaryOpKind};
use minijinja::machinery::{self, Span};

use super::analysis::{Analysis, ConditionUse, Field};
use super::rewrite::{negation_edits, operand_edits};
use super::token::{Bracket, SourceKind, SpannedToken, Token};
use crate::expr::builtins::{JINJA, compile_regex};
use crate::expr::text::reasoning;

pub(super) fn tokenize(
    source: &str,
    kind: SourceKind,
) -> impl Iterator<Item = Result<SpannedToken<'_>, Error>> {
    let is_expression = kind != SourceKind::Template;
    machinery::tokenize(source, is_expression, JINJA.syntax().clone())
        .map(|token| token.map(|(token, span)| (convert_token(token), range(span))))
}

fn convert_token(token: machinery::Token<'_>) -> Token<'_> {
    use machinery::Token as Jinja;
    match token {
        Jinja::Ident(word) => Token::Ident(word),
        Jinja::Str(_) | Jinja::String(_) => Token::String,
        Jinja::Int(_) | Jinja::Float(_) => Token::Number,
        Jinja::Int128(_) => Token::BigInteger,
        Jinja::TemplateData(_) => Token::TemplateData,
        Jinja::VariableStart => Token::VariableStart,
        Jinja::VariableEnd => Token::VariableEnd,
        Jinja::BlockStart => Token::BlockStart,
        Jinja::BlockEnd => Token::BlockEnd,
        Jinja::ParenOpen => Token::Open(Bracket::Round),
        Jinja::ParenClose => Token::Close(Bracket::Round),
        Jinja::BracketOpen => Token::Open(Bracket::Square),
        Jinja::BracketClose => Token::Close(Bracket::Square),
        Jinja::BraceOpen => Token::Open(Bracket::Curly),
        Jinja::BraceClose => Token::Close(Bracket::Curly),
        Jinja::Plus => Token::Plus,
        Jinja::Minus => Token::Minus,
        Jinja::Mul | Jinja::Div | Jinja::FloorDiv | Jinja::Mod | Jinja::Pow => {
            Token::Multiplicative
        }
        Jinja::Eq | Jinja::Ne | Jinja::Lt | Jinja::Lte | Jinja::Gt | Jinja::Gte => {
            Token::Comparison
        }
        Jinja::Tilde => Token::Tilde,
        Jinja::Dot => Token::Dot,
        Jinja::Pipe => Token::Pipe,
        Jinja::Comma => Token::Comma,
        Jinja::Colon => Token::Colon,
        Jinja::Assign => Token::Assign,
    }
}

/// Parses the source, and records what its syntax tree shows.
pub(super) fn analyze(source: &str, kind: SourceKind) -> Result<Analysis, Error> {
    let mut visitor = Visitor::default();
    if kind == SourceKind::Template {
        visitor.visit_statement(&machinery::parse(
            source,
            "template",
            JINJA.syntax().clone(),
        )?);
    } else {
        let root = machinery::parse_expr(source)?;
        match &root {
            Expr::UnaryOp(e) if matches!(e.op, UnaryOpKind::Neg) => visitor.mark_scalar(&e.expr),
            _ if kind == SourceKind::Condition => visitor.mark_condition(&root),
            _ => {}
        }
        visitor.visit(&root);
    }
    Ok(visitor.analysis)
}

/// The `visit` methods recurse through the tree. The `mark` methods record how one node is used.
#[derive(Default)]
struct Visitor {
    analysis: Analysis,
    /// Whether the current node is reached only under some condition.
    in_branch: bool,
    /// Whether the current node is in the condition of an `if` expression.
    in_if_condition: bool,
}

impl Visitor {
    fn visit_branch(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.in_branch, true);
        visit(self);
        self.in_branch = outer;
    }

    fn visit_statements(&mut self, statements: &[Stmt]) {
        for statement in statements {
            self.visit_statement(statement);
        }
    }

    fn visit_statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(s) => self.visit_statements(&s.children),
            Stmt::EmitExpr(s) => self.visit(&s.expr),
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
            Stmt::ForLoop(s) => {
                self.visit(&s.iter);
                self.visit_target(&s.target);
                self.declare("loop");
                self.visit_branch(|visitor| {
                    visitor.visit_all(&s.filter_expr);
                    visitor.visit_statements(&s.body);
                    visitor.visit_statements(&s.else_body);
                });
            }
            Stmt::IfCond(s) => {
                self.mark_condition(&s.expr);
                self.visit(&s.expr);
                self.visit_branch(|visitor| {
                    visitor.visit_statements(&s.true_body);
                    visitor.visit_statements(&s.false_body);
                });
            }
            Stmt::WithBlock(s) => {
                for (target, value) in &s.assignments {
                    self.visit(value);
                    self.visit_target(target);
                }
                self.visit_statements(&s.body);
            }
            Stmt::Set(s) => {
                self.visit(&s.expr);
                self.visit_target(&s.target);
            }
            Stmt::SetBlock(s) => {
                self.visit_all(&s.filter);
                self.visit_statements(&s.body);
                self.visit_target(&s.target);
            }
            Stmt::AutoEscape(s) => {
                self.visit(&s.enabled);
                self.visit_statements(&s.body);
            }
            Stmt::FilterBlock(s) => {
                self.visit(&s.filter);
                self.visit_statements(&s.body);
            }
            Stmt::Macro(s) => self.visit_macro(s),
            Stmt::CallBlock(s) => {
                self.visit_call(&s.call);
                self.visit_macro(&s.macro_decl);
            }
            Stmt::Do(s) => self.visit_call(&s.call),
            Stmt::Block(s) => self.visit_statements(&s.body),
            Stmt::Import(s) => self.refuse_import(s.span()),
            Stmt::FromImport(s) => self.refuse_import(s.span()),
            Stmt::Extends(s) => self.refuse_import(s.span()),
            Stmt::Include(s) => self.refuse_import(s.span()),
        }
    }

    fn refuse_import(&mut self, span: Span) {
        let cause = "a template cannot load another";
        self.analysis.report(range(span), cause.to_owned());
    }

    fn declare(&mut self, local: &str) {
        self.analysis.usage.locals.insert(local.to_owned());
    }

    fn visit_macro(&mut self, definition: &ast::Macro) {
        for name in [definition.name, "caller", "varargs", "kwargs"] {
            self.declare(name);
        }
        for parameter in &definition.args {
            self.visit_target(parameter);
        }
        self.visit_branch(|visitor| {
            visitor.visit_all(&definition.defaults);
            visitor.visit_statements(&definition.body);
        });
    }

    /// Visits the left side of an assignment.
    fn visit_target(&mut self, target: &Expr) {
        match target {
            Expr::Var(variable) => self.declare(variable.id),
            Expr::List(list) => list.items.iter().for_each(|item| self.visit_target(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.visit_target(item)),
            other => self.visit(other),
        }
    }

    fn visit_all<'a>(&mut self, expressions: impl IntoIterator<Item = &'a Expr<'a>>) {
        for expression in expressions {
            self.visit(expression);
        }
    }

    fn visit(&mut self, expression: &Expr) {
        let usage = &mut self.analysis.usage;
        if let Some((name, span)) = task_field(expression) {
            let conditional = self.in_branch;
            usage.fields.push(Field {
                name,
                span,
                conditional,
            });
        }
        match expression {
            Expr::Const(e) => {
                usage.mentions_reasoning_tag |=
                    e.value.as_str().is_some_and(reasoning::mentions_tag);
            }
            Expr::Var(e) => {
                usage
                    .whole
                    .entry(e.id.to_owned())
                    .or_insert(range(e.span()));
                self.visit_variable(e);
            }
            Expr::GetAttr(e) => match &e.expr {
                Expr::Var(owner) => {
                    let attribute = (owner.id.to_owned(), e.name.to_owned(), range(e.span()));
                    usage.attributes.push(attribute);
                    self.visit_variable(owner);
                }
                other => self.visit(other),
            },
            Expr::GetItem(e) => self.visit_all([&e.expr, &e.subscript_expr]),
            Expr::Slice(e) => {
                self.visit(&e.expr);
                self.visit_all([&e.start, &e.stop, &e.step].into_iter().flatten());
            }
            Expr::UnaryOp(e) => {
                if matches!(e.op, UnaryOpKind::Not) {
                    self.mark_condition(&e.expr);
                }
                if matches!(e.op, UnaryOpKind::Neg) && expression.as_const().is_none() {
                    self.analysis.edits.extend(negation_edits(range(e.span())));
                }
                self.visit(&e.expr);
            }
            Expr::BinOp(e) => self.visit_binary(e),
            Expr::Compare(e) => {
                self.visit(&e.expr);
                self.visit_all(e.ops.iter().map(|op| &op.expr));
            }
            Expr::IfExpr(e) => {
                self.mark_condition(&e.test_expr);
                let outer = std::mem::replace(&mut self.in_if_condition, true);
                self.visit(&e.test_expr);
                self.in_if_condition = outer;
                self.visit_branch(|visitor| {
                    visitor.visit(&e.true_expr);
                    visitor.visit_all(&e.false_expr);
                });
            }
            Expr::Filter(e) => {
                self.analysis.check_filter(e.name, range(e.span()));
                if let ("default" | "d", Some(subject)) = (e.name, &e.expr) {
                    self.mark_guarded(subject);
                    // With a second argument, `default` also replaces `none`.
                    if e.args.len() == 2 {
                        self.mark_handles_none(subject);
                    }
                }
                self.visit_all(&e.expr);
                self.visit_arguments(&e.args);
            }
            Expr::Test(e) => {
                self.analysis.check_test(e.name, range(e.span()));
                match e.name {
                    "none" => self.mark_handles_none(&e.expr),
                    "defined" | "undefined" => self.mark_guarded(&e.expr),
                    _ => {}
                }
                self.visit(&e.expr);
                self.visit_arguments(&e.args);
            }
            Expr::Call(e) => self.visit_call(e),
            Expr::List(e) => self.visit_all(&e.items),
            Expr::Tuple(e) => self.visit_all(&e.items),
            Expr::Map(e) => self.visit_all(e.keys.iter().chain(&e.values)),
        }
    }

    fn visit_variable(&mut self, variable: &ast::Spanned<ast::Var>) {
        self.analysis.usage.branches_on_step |= self.in_if_condition && variable.id == "step";
        self.analysis
            .use_variable(variable.id, range(variable.span()));
    }

    fn visit_binary(&mut self, binary: &ast::BinOp) {
        use BinOpKind::{Add, Eq, Gt, Gte, In, Lt, Lte, Mul, Ne, ScAnd, ScOr};
        let ast::BinOp { op, left, right } = binary;
        self.visit(left);
        if matches!(op, ScAnd | ScOr) {
            // In `verdict or ''` and `rows or []`, the right side is a fallback for `none`.
            let is_fallback = matches!(op, ScOr)
                && right
                    .as_const()
                    .is_some_and(|value| value.as_str().is_some() || value.as_object().is_some());
            if is_fallback {
                self.mark_handles_none(left);
            } else {
                self.mark_condition(left);
            }
            self.visit_branch(|visitor| visitor.visit(right));
        } else {
            self.visit(right);
        }
        if matches!(op, In) && is_task(right) {
            self.analysis.usage.guarded.extend(string_literal(left));
        }
        for (side, other) in [(left, right), (right, left)] {
            match op {
                Mul => self.check_operand("*", side),
                Add if task_field(side).is_some() && task_field(other).is_some() => {
                    self.check_operand("+", side);
                }
                _ => {}
            }
            let Some(constant) = other.as_const() else {
                continue;
            };
            if constant.is_none() {
                self.mark_handles_none(side);
            } else if constant.as_object().is_none() && matches!(op, Eq | Ne | Lt | Lte | Gt | Gte)
            {
                self.mark_scalar(side);
            }
        }
    }

    fn visit_call(&mut self, call: &ast::Call) {
        match &call.expr {
            Expr::Var(function) if self.analysis.usage.locals.contains(function.id) => {}
            Expr::Var(function) => {
                self.analysis
                    .use_function(function.id, range(function.span()));
                if let ("find" | "findall", [_, CallArg::Pos(regex)]) =
                    (function.id, &call.args[..])
                    && let Some(source) = string_literal(regex)
                    && let Err(cause) = compile_regex(&source)
                {
                    self.analysis.report(range(regex.span()), cause);
                }
            }
            Expr::GetAttr(method) => {
                self.analysis
                    .check_method(method.name, range(method.span()));
                if let ("get", [CallArg::Pos(field), ..]) = (method.name, &call.args[..])
                    && is_task(&method.expr)
                {
                    self.analysis.usage.guarded.extend(string_literal(field));
                }
                self.visit(&method.expr);
            }
            other => self.visit(other),
        }
        self.visit_arguments(&call.args);
    }

    fn visit_arguments(&mut self, arguments: &[CallArg]) {
        for argument in arguments {
            let (CallArg::Pos(value)
            | CallArg::Kwarg(_, value)
            | CallArg::PosSplat(value)
            | CallArg::KwargSplat(value)) = argument;
            self.visit(value);
        }
    }

    /// Has a variable or a task's field checked at run time, before `operator` takes it.
    fn check_operand(&mut self, operator: &str, operand: &Expr) {
        let span = match operand {
            Expr::Var(variable) => Some(range(variable.span())),
            other => task_field(other).map(|(_, span)| span),
        };
        if let Some(span) = span {
            self.analysis.edits.extend(operand_edits(operator, span));
        }
    }

    fn mark_condition(&mut self, expression: &Expr) {
        let condition = match expression {
            Expr::Var(variable) => ConditionUse {
                owner: None,
                name: variable.id.to_owned(),
                span: range(variable.span()),
            },
            Expr::GetAttr(field) => match &field.expr {
                Expr::Var(owner) => ConditionUse {
                    owner: Some(owner.id.to_owned()),
                    name: field.name.to_owned(),
                    span: range(owner.span()).start..range(field.span()).end,
                },
                _ => return,
            },
            // The left side is marked when the operator is visited.
            Expr::BinOp(binary) if matches!(binary.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                return self.mark_condition(&binary.right);
            }
            _ => return,
        };
        self.analysis.usage.tested.push(condition);
    }

    fn mark_scalar(&mut self, expression: &Expr) {
        if let Expr::Var(variable) = expression {
            let span = range(variable.span());
            self.analysis
                .usage
                .scalar_uses
                .push((variable.id.to_owned(), span));
        }
    }

    fn mark_handles_none(&mut self, expression: &Expr) {
        if let Expr::Var(variable) = expression {
            self.analysis
                .usage
                .handles_none
                .insert(variable.id.to_owned());
        }
    }

    fn mark_guarded(&mut self, expression: &Expr) {
        if let Some((name, _)) = task_field(expression) {
            self.analysis.usage.guarded.insert(name);
        }
    }
}

fn range(span: Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

fn is_task(expression: &Expr) -> bool {
    matches!(expression, Expr::Var(variable) if variable.id == "task")
}

fn string_literal(expression: &Expr) -> Option<String> {
    Some(expression.as_const()?.as_str()?.to_owned())
}

/// The name and the span of `task.NAME` or `task['NAME']`.
fn task_field(expression: &Expr) -> Option<(String, Range<usize>)> {
    let (task, name) = match expression {
        Expr::GetAttr(e) if is_task(&e.expr) => (&e.expr, e.name.to_owned()),
        Expr::GetItem(e) if is_task(&e.expr) => (&e.expr, string_literal(&e.subscript_expr)?),
        _ => return None,
    };
    Some((name, range(task.span()).start..range(expression.span()).end))
}
