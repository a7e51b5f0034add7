//! What a formula uses, read from its syntax tree, so that a wrong name is found before any play.

use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::IndexMap;
use minijinja::machinery::ast::{self, BinOpKind, CallArg, Expr, Stmt, UnaryOpKind};
use minijinja::machinery::{Span, parse, parse_expr};
use minijinja::{Error, Value};

use super::functions::reserves;
use super::reasoning::names_a_tag;
use super::{JINJA, comparison, depth, function_names, operators, text};
use crate::error::{nearest, unknown};

/// minijinja cannot list its filters or tests; these serve only to suggest a spelling.
const COMMON_FILTERS: &str = "abs batch bool capitalize default dictsort first float format \
    groupby indent int items join last length lines list lower map max min reject rejectattr \
    replace reverse round select selectattr slice sort split string sum title tojson trim unique \
    upper zip";
const COMMON_TESTS: &str = "boolean defined divisibleby endingwith even false float integer \
    iterable lower mapping none number odd sequence startingwith string true undefined upper";

/// The methods of minijinja-contrib's `pycompat`, and those of Jinja's `loop`.
const METHODS: &str = "capitalize changed count cycle endswith find format get isalnum isalpha \
    isascii isdigit islower isnumeric isspace isupper items join keys lower lstrip replace rfind \
    rstrip split splitlines startswith strip title upper values";

#[derive(Default)]
pub(crate) struct Usage {
    /// The variables it reads, each with its first place in the source.
    pub(crate) variables: IndexMap<String, Range<usize>>,
    /// The variables that a template sets for itself.
    pub(crate) locals: BTreeSet<String>,
    pub(crate) fields: Vec<Field>,
    /// The functions it calls, each with its first place.
    pub(crate) called: IndexMap<String, Range<usize>>,
    /// Each `VARIABLE.NAME`, and its place.
    pub(crate) attributes: Vec<(String, String, Range<usize>)>,
    /// The variables that are also used without a `.NAME`.
    pub(crate) whole: IndexMap<String, Range<usize>>,
    /// The task fields whose absence it provides for.
    pub(crate) guarded: BTreeSet<String>,
    /// Whether it calls `pick` or `shuffle`.
    pub(super) draws: bool,
    /// The first thing in it that can never work.
    pub(super) fault: Option<(Range<usize>, String)>,
    /// Variables used where a list makes no sense: negated, or compared with a number.
    pub(crate) singles: Vec<(String, Range<usize>)>,
    /// Each `NAME` or `VARIABLE.NAME` that is used as a condition.
    pub(crate) tested: Vec<Tested>,
    /// The variables for which it provides for `none`.
    pub(crate) optional: BTreeSet<String>,
    /// Whether it spells a tag of a reply's reasoning, and so is about the whole reply.
    pub(crate) names_a_tag: bool,
    /// Whether the test of an `if` reads `step`.
    pub(crate) tests_step: bool,
    /// How many such tests enclose the part being read.
    tests: usize,
    /// Changes to the source, where minijinja and the scenario language disagree.
    edits: Vec<operators::Edit>,
    /// How many conditions enclose the part being read.
    conditions: usize,
}

pub(crate) struct Tested {
    pub(crate) owner: Option<String>,
    pub(crate) name: String,
    pub(crate) span: Range<usize>,
}

/// A use of `task.NAME`.
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) span: Range<usize>,
    /// Whether it is reached only under some condition.
    pub(crate) conditional: bool,
}

impl Usage {
    pub(super) fn of_expression(source: &str, is_condition: bool) -> Result<Usage, Error> {
        depth::limit(source, true)?;
        let mut usage = Usage::default();
        let expression = parse_expr(source)?;
        match &expression {
            Expr::UnaryOp(whole) if matches!(whole.op, UnaryOpKind::Neg) => {
                usage.single(&whole.expr)
            }
            _ if is_condition => usage.condition(&expression),
            _ => {}
        }
        usage.expression(&expression);
        usage.edits.extend(operators::edits(source, true));
        Ok(usage)
    }

    pub(super) fn of_template(source: &str) -> Result<Usage, Error> {
        depth::limit(source, false)?;
        let mut usage = Usage::default();
        usage.statement(&parse(source, "template", JINJA.syntax().clone())?);
        usage.edits.extend(operators::edits(source, false));
        Ok(usage)
    }

    /// The source as minijinja should compile it.
    pub(super) fn rewritten(&self, source: &str) -> String {
        let mut edits = self.edits.clone();
        edits.sort_unstable();
        let mut edited = String::new();
        let mut done = 0;
        for (at, replaced, text) in edits {
            edited.extend([&source[done..at], &text]);
            done = at + replaced;
        }
        edited + &source[done..]
    }

    fn refuse(&mut self, span: Span, cause: String) {
        self.fault.get_or_insert((range(span), cause));
    }

    fn conditionally(&mut self, read: impl FnOnce(&mut Usage)) {
        self.conditions += 1;
        read(self);
        self.conditions -= 1;
    }

    fn statements(&mut self, statements: &[Stmt]) {
        statements.iter().for_each(|s| self.statement(s));
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(s) => self.statements(&s.children),
            Stmt::EmitExpr(s) => self.expression(&s.expr),
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
            Stmt::ForLoop(s) => {
                self.expression(&s.iter);
                self.assign(&s.target);
                self.locals.insert("loop".to_owned());
                self.conditionally(|usage| {
                    usage.expressions(&s.filter_expr);
                    usage.statements(&s.body);
                    usage.statements(&s.else_body);
                });
            }
            Stmt::IfCond(s) => {
                self.condition(&s.expr);
                self.expression(&s.expr);
                self.conditionally(|usage| {
                    usage.statements(&s.true_body);
                    usage.statements(&s.false_body);
                });
            }
            Stmt::WithBlock(s) => {
                for (target, value) in &s.assignments {
                    self.expression(value);
                    self.assign(target);
                }
                self.statements(&s.body);
            }
            Stmt::Set(s) => {
                self.expression(&s.expr);
                self.assign(&s.target);
            }
            Stmt::SetBlock(s) => {
                self.expressions(&s.filter);
                self.statements(&s.body);
                self.assign(&s.target);
            }
            Stmt::AutoEscape(s) => {
                self.expression(&s.enabled);
                self.statements(&s.body);
            }
            Stmt::FilterBlock(s) => {
                self.expression(&s.filter);
                self.statements(&s.body);
            }
            Stmt::Macro(s) => self.define(s),
            Stmt::CallBlock(s) => {
                self.call(&s.call);
                self.define(&s.macro_decl);
            }
            Stmt::Do(s) => self.call(&s.call),
            Stmt::Block(s) => self.statements(&s.body),
            Stmt::Import(s) => self.other_template(s.span()),
            Stmt::FromImport(s) => self.other_template(s.span()),
            Stmt::Extends(s) => self.other_template(s.span()),
            Stmt::Include(s) => self.other_template(s.span()),
        }
    }

    fn other_template(&mut self, span: Span) {
        self.refuse(span, "a template cannot load another".to_owned());
    }

    fn define(&mut self, definition: &ast::Macro) {
        let names = [definition.name, "caller", "varargs", "kwargs"];
        self.locals.extend(names.map(str::to_owned));
        definition.args.iter().for_each(|a| self.assign(a));
        self.conditionally(|usage| {
            usage.expressions(&definition.defaults);
            usage.statements(&definition.body);
        });
    }

    fn assign(&mut self, target: &Expr) {
        match target {
            Expr::Var(variable) => drop(self.locals.insert(variable.id.to_owned())),
            Expr::List(list) => list.items.iter().for_each(|item| self.assign(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.assign(item)),
            other => self.expression(other),
        }
    }

    fn expressions<'a>(&mut self, all: impl IntoIterator<Item = &'a Expr<'a>>) {
        all.into_iter().for_each(|e| self.expression(e));
    }

    fn expression(&mut self, expression: &Expr) {
        if let Some((name, span)) = task_field(expression) {
            let conditional = self.conditions > 0;
            self.fields.push(Field {
                name,
                span,
                conditional,
            });
        }
        match expression {
            Expr::Const(e) => self.names_a_tag |= e.value.as_str().is_some_and(names_a_tag),
            Expr::Var(e) => {
                self.whole.entry(e.id.to_owned()).or_insert(range(e.span()));
                self.variable(e);
            }
            Expr::Slice(e) => {
                self.expression(&e.expr);
                self.expressions([&e.start, &e.stop, &e.step].into_iter().flatten());
            }
            Expr::UnaryOp(e) => {
                if matches!(e.op, UnaryOpKind::Not) {
                    self.condition(&e.expr);
                }
                if matches!(e.op, UnaryOpKind::Neg) && expression.as_const().is_none() {
                    // A boolean counts as 0 or 1, and minijinja will subtract one but not negate it.
                    let Range { start, end } = range(e.span());
                    self.edits
                        .extend([(start, 1, "(0-(".into()), (end, 0, "))".into())]);
                }
                self.expression(&e.expr);
            }
            Expr::BinOp(e) => {
                self.expression(&e.left);
                match e.op {
                    BinOpKind::ScAnd | BinOpKind::ScOr => {
                        match e.right.as_const() {
                            // As in `verdict or ''`.
                            Some(other)
                                if matches!(e.op, BinOpKind::ScOr)
                                    && (other.as_str().is_some()
                                        || other.as_object().is_some()) =>
                            {
                                self.allow_none(&e.left);
                            }
                            _ => self.condition(&e.left),
                        }
                        self.conditionally(|usage| usage.expression(&e.right));
                    }
                    _ => self.expression(&e.right),
                }
                match e.op {
                    BinOpKind::Mul => [&e.left, &e.right]
                        .into_iter()
                        .for_each(|side| self.operand(side, "*")),
                    BinOpKind::Add if task_field(&e.left).and(task_field(&e.right)).is_some() => {
                        [&e.left, &e.right]
                            .into_iter()
                            .for_each(|side| self.operand(side, "+"));
                    }
                    _ => {}
                }
                use BinOpKind::{Eq, Gt, Gte, Lt, Lte, Ne};
                for (side, other) in [(&e.left, &e.right), (&e.right, &e.left)] {
                    let plain = other
                        .as_const()
                        .is_some_and(|other| other.as_object().is_none() && !other.is_none());
                    if other.as_const().is_some_and(|other| other.is_none()) {
                        self.allow_none(side);
                    }
                    if plain && matches!(e.op, Eq | Ne | Lt | Lte | Gt | Gte) {
                        self.single(side);
                    }
                }
                if matches!(e.op, BinOpKind::In) && is_task(&e.right) {
                    self.guarded.extend(literal(&e.left));
                }
            }
            Expr::Compare(e) => {
                self.expression(&e.expr);
                self.expressions(e.ops.iter().map(|op| &op.expr));
            }
            Expr::IfExpr(e) => {
                self.condition(&e.test_expr);
                self.tests += 1;
                self.expression(&e.test_expr);
                self.tests -= 1;
                self.conditionally(|usage| {
                    usage.expression(&e.true_expr);
                    usage.expressions(&e.false_expr);
                });
            }
            Expr::Filter(e) => {
                self.builtin("filter", e.name, COMMON_FILTERS, e.span());
                if let ("default" | "d", Some(subject)) = (e.name, &e.expr) {
                    self.guard(subject);
                }
                if let ("default" | "d", Some(subject), [_, _]) = (e.name, &e.expr, &e.args[..]) {
                    self.allow_none(subject);
                }
                self.expressions(&e.expr);
                self.arguments(&e.args);
            }
            Expr::Test(e) => {
                self.builtin("test", e.name, COMMON_TESTS, e.span());
                if e.name == "none" {
                    self.allow_none(&e.expr);
                }
                if matches!(e.name, "defined" | "undefined") {
                    self.guard(&e.expr);
                }
                self.expression(&e.expr);
                self.arguments(&e.args);
            }
            Expr::GetAttr(e) => match &e.expr {
                Expr::Var(owner) => {
                    self.attributes
                        .push((owner.id.to_owned(), e.name.to_owned(), range(e.span())));
                    self.variable(owner);
                }
                other => self.expression(other),
            },
            Expr::GetItem(e) => self.expressions([&e.expr, &e.subscript_expr]),
            Expr::Call(e) => self.call(e),
            Expr::List(e) => self.expressions(&e.items),
            Expr::Tuple(e) => self.expressions(&e.items),
            Expr::Map(e) => self.expressions(e.keys.iter().chain(&e.values)),
        }
    }

    fn variable(&mut self, variable: &ast::Spanned<ast::Var>) {
        let name = variable.id;
        self.tests_step |= self.tests > 0 && name == "step";
        if reserves(name) && !self.locals.contains(name) {
            let cause = format!("`{name}` is a function: call it, as in {name}(...)");
            return self.refuse(variable.span(), cause);
        }
        let first_use = self.variables.entry(name.to_owned());
        first_use.or_insert(range(variable.span()));
    }

    fn single(&mut self, expression: &Expr) {
        if let Expr::Var(variable) = expression {
            self.singles
                .push((variable.id.to_owned(), range(variable.span())));
        }
    }

    fn condition(&mut self, expression: &Expr) {
        let (owner, name, span) = match expression {
            Expr::Var(variable) => (None, variable.id, range(variable.span())),
            Expr::GetAttr(field) => match &field.expr {
                Expr::Var(owner) => {
                    let span = range(owner.span()).start..range(field.span()).end;
                    (Some(owner.id.to_owned()), field.name, span)
                }
                _ => return,
            },
            Expr::BinOp(both) if matches!(both.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                return self.condition(&both.right);
            }
            _ => return,
        };
        let name = name.to_owned();
        self.tested.push(Tested { owner, name, span });
    }

    /// Has a name or a field checked before `operator` takes it.
    fn operand(&mut self, expression: &Expr, operator: &str) {
        let span = match expression {
            Expr::Var(variable) => Some(range(variable.span())),
            other => task_field(other).map(|(_, span)| span),
        };
        if let Some(Range { start, end }) = span {
            // Its name sorts after the other calls that can start here, so it lies inside them.
            self.edits
                .push((start, 0, format!(" {}('{operator}',", comparison::OPERAND)));
            self.edits.push((end, 0, ")".to_owned()));
        }
    }

    fn allow_none(&mut self, subject: &Expr) {
        if let Expr::Var(variable) = subject {
            self.optional.insert(variable.id.to_owned());
        }
    }

    fn guard(&mut self, subject: &Expr) {
        self.guarded
            .extend(task_field(subject).map(|(name, _)| name));
    }

    fn builtin(&mut self, kind: &str, name: &str, common: &str, span: Span) {
        // Jinja's tests `filter` and `test` tell whether one of that name exists.
        let exists = JINJA.empty_state().perform_test(kind, &[Value::from(name)]);
        if exists.unwrap_or(false) {
            return;
        }
        let common: Vec<_> = common.split(' ').collect();
        let advice = if function_names().any(|function| function == name) {
            format!("; it is a function: write {name}(...)")
        } else {
            nearest(name, &common).map_or(String::new(), |n| format!("; did you mean `{n}`?"))
        };
        self.refuse(span, format!("unknown {kind} `{name}`{advice}"));
    }

    fn call(&mut self, call: &ast::Call) {
        match &call.expr {
            Expr::Var(function) if self.locals.contains(function.id) => {}
            Expr::Var(function) => self.function(function.id, &call.args, function.span()),
            Expr::GetAttr(method) => {
                if !METHODS.split(' ').any(|known| known == method.name) {
                    let cause = unknown("method", method.name, METHODS.split(' '));
                    self.refuse(method.span(), cause);
                }
                if let ("get", [CallArg::Pos(field), ..]) = (method.name, &call.args[..])
                    && is_task(&method.expr)
                {
                    self.guarded.extend(literal(field));
                }
                self.expression(&method.expr);
            }
            other => self.expression(other),
        }
        self.arguments(&call.args);
    }

    fn function(&mut self, name: &str, arguments: &[CallArg], span: Span) {
        self.called.entry(name.to_owned()).or_insert(range(span));
        self.draws |= matches!(name, "pick" | "shuffle");
        if let ("find" | "findall", [_, CallArg::Pos(regex)]) = (name, arguments)
            && let Some(source) = literal(regex)
            && let Err(cause) = text::pattern(&source)
        {
            self.refuse(regex.span(), cause);
        }
    }

    fn arguments(&mut self, arguments: &[CallArg]) {
        for argument in arguments {
            let (CallArg::Pos(value)
            | CallArg::Kwarg(_, value)
            | CallArg::PosSplat(value)
            | CallArg::KwargSplat(value)) = argument;
            self.expression(value);
        }
    }
}

fn range(span: Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

fn is_task(expression: &Expr) -> bool {
    matches!(expression, Expr::Var(variable) if variable.id == "task")
}

fn literal(expression: &Expr) -> Option<String> {
    Some(expression.as_const()?.as_str()?.to_owned())
}

fn task_field(expression: &Expr) -> Option<(String, Range<usize>)> {
    let (task, name) = match expression {
        Expr::GetAttr(e) if is_task(&e.expr) => (&e.expr, e.name.to_owned()),
        Expr::GetItem(e) if is_task(&e.expr) => (&e.expr, literal(&e.subscript_expr)?),
        _ => return None,
    };
    Some((name, range(task.span()).start..range(expression.span()).end))
}
