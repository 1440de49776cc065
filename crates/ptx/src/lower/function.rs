//! Lowers one function, statement by statement: its signature, declarations and labels.

use super::body::{Body, formal_room};
use super::scope::Symbol;
use super::{Lowering, decode, set_aside};
use crate::error::Result;
use crate::ir::{self, Op};
use crate::syntax::{self, Layout, Statement, Variable};
use crate::{Error, Position, Space, Type};

/// Lowers a function that has a body. What is valid but unsupported in it goes to `unsupported`.
pub fn lower<'m>(
    module: &mut Lowering<'m>,
    source: &'m syntax::Function<'m>,
    unsupported: &mut Vec<Error>,
) -> Result<ir::Function> {
    let mut body = Body::new(module, source);
    set_aside(body.signature(source), unsupported)?;
    body.statements(source.body.as_deref().unwrap_or_default(), unsupported)?;
    (body.guard, body.converged) = (None, false);
    body.emit_return();
    Ok(body.function)
}

impl<'m> Body<'_, 'm> {
    fn signature(&mut self, source: &'m syntax::Function<'m>) -> Result<()> {
        self.scopes.open();
        let syntax::Signature { results, parameters } = &source.signature;
        let mut arguments = Layout::default();
        for (index, variable) in results.iter().chain(parameters).enumerate() {
            if variable.is_unsized() && (source.is_kernel || index < results.len()) {
                return Err(variable.position.invalid("only a parameter of a `.func` can be an array with no size"));
            }
            let symbol = if source.is_kernel {
                Symbol::Argument(arguments.place(variable.size, variable.align) as u32, variable)
            } else {
                let (size, align) = formal_room(variable);
                let offset = self.place(size, align, variable.position)?;
                self.function.parameters_end = self.frame.size as u32;
                if index < results.len() {
                    self.function.results_end = self.frame.size as u32;
                }
                if variable.is_unsized() {
                    let address = self.registers(Type::U64, 1);
                    self.load_frame(address, offset, Type::U32);
                    Symbol::Unsized(address, variable)
                } else if variable.space == Space::Reg {
                    let first = self.registers(variable.ty, variable.lanes);
                    for lane in 0..variable.lanes {
                        let (register, offset) = (first + lane as usize, offset + lane * variable.ty.bytes());
                        if index < results.len() {
                            self.result_registers.push((register, offset));
                        } else {
                            self.load_frame(register, offset, variable.ty);
                        }
                    }
                    Symbol::Register(first, variable.lanes)
                } else {
                    Symbol::Frame(offset, variable)
                }
            };
            self.declare(variable.name, symbol, variable.position)?;
        }
        match source.cluster_directive {
            Some(name) => Err(source.position.unsupported(format_args!("the cluster directive `.{name}`"))),
            None => Ok(()),
        }
    }

    fn statements(&mut self, statements: &'m [Statement<'m>], unsupported: &mut Vec<Error>) -> Result<()> {
        // A label is visible in its whole scope, so the labels of each scope are gathered first.
        let (mut labelled, mut path) = (vec![Vec::new()], vec![0]);
        for statement in statements {
            match statement {
                Statement::Open => {
                    path.push(labelled.len());
                    labelled.push(Vec::new());
                }
                Statement::Close => _ = path.pop(),
                Statement::Variable(_) | Statement::Instruction(_) => {}
                _ => labelled[path.last().copied().unwrap_or(0)].push(statement),
            }
        }
        let mut labelled = labelled.into_iter();
        let mut frames = Vec::new();
        self.open_scope(labelled.next().unwrap_or_default())?;
        for statement in statements {
            let mut outcome = Ok(());
            match statement {
                Statement::Open => {
                    frames.push((self.frame, self.lasting));
                    self.open_scope(labelled.next().unwrap_or_default())?;
                }
                Statement::Close => {
                    self.scopes.close();
                    // A call's arguments end with their scope, but the address of a `.local` may outlive it.
                    if let Some((frame, _)) = frames.pop().filter(|(_, lasting)| *lasting == self.lasting) {
                        self.frame = frame;
                    }
                }
                Statement::Label(name, _) => {
                    if let Some(Symbol::Label(label)) = self.find(name) {
                        self.function.labels[label] = self.function.body.len();
                    }
                }
                Statement::Variable(variable) => outcome = self.variable(variable),
                Statement::Instruction(instruction) => {
                    let start = self.function.body.len();
                    outcome = decode::instruction(self, instruction);
                    let added = &self.function.body[start..];
                    let targets = added.iter().map(|it| if let Op::BranchTable(to) = &it.op { to.len() } else { 0 });
                    self.module.budget.spend(added.len().max(1), targets.sum(), instruction.position)?;
                }
                Statement::Prototype(..) | Statement::Targets(..) => {}
            }
            set_aside(outcome, unsupported)?;
        }
        Ok(())
    }

    fn open_scope(&mut self, labelled: Vec<&'m Statement<'m>>) -> Result<()> {
        self.scopes.open();
        for statement in labelled {
            match statement {
                Statement::Label(name, position) => {
                    self.function.labels.push(0);
                    self.declare(name, Symbol::Label(self.function.labels.len() - 1), *position)?;
                }
                Statement::Prototype(name, signature) => _ = self.scopes.declare(name, Symbol::Prototype(signature)),
                Statement::Targets(name, targets) => _ = self.scopes.declare(name, Symbol::Targets(targets)),
                _ => {}
            }
        }
        Ok(())
    }

    fn declare(&mut self, name: &'m str, symbol: Symbol<'m>, position: Position) -> Result<()> {
        if self.scopes.declare(name, symbol) { Ok(()) } else { Err(declared_twice(name, position)) }
    }

    fn variable(&mut self, variable: &'m Variable<'m>) -> Result<()> {
        let &Variable { position, name, space, .. } = variable;
        let symbol = match space {
            Space::Reg if !variable.dimensions.is_empty() => return Err(position.invalid("registers form no array")),
            Space::Reg if variable.count.is_some() => {
                return if self.scopes.declare_family(variable) { Ok(()) } else { Err(declared_twice(name, position)) };
            }
            Space::Reg => Symbol::Register(self.registers(variable.ty, variable.lanes), variable.lanes),
            _ if variable.count.is_some() => return Err(position.unsupported("a family of variables in memory")),
            Space::Local => {
                self.lasting += 1;
                Symbol::Frame(self.place(variable.size, variable.align, position)?, variable)
            }
            Space::Param => {
                Symbol::Frame(self.place(variable.size.next_multiple_of(4), variable.align.max(4), position)?, variable)
            }
            _ => {
                let global = self.module.add_variable(variable)?;
                self.declare(name, Symbol::Global(global), position)?;
                return self.module.initialize(global);
            }
        };
        self.declare(name, symbol, position)
    }
}

fn declared_twice(name: &str, position: Position) -> Error {
    position.invalid(format!("`{name}` is declared twice in one scope"))
}
