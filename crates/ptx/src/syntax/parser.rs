//! Directives, declarations and statements.

use super::lexer::{Token, Tokens};
use super::{Function, Instruction, Layout, Module, Operand, Signature, Statement, Variable};
use crate::error::Result;
use crate::limits::{
    MAX_ALIGNMENT, MAX_DIMENSIONS, MAX_PARAMETER_BYTES, MAX_SCOPE_DEPTH, MAX_TEXT_BYTES, MAX_VARIABLE_BYTES,
};
use crate::{Error, LaunchBounds, Position, SourceLocation, SourcePlace, Space, Type};

/// Parses a whole module. The text ends at its first NUL, if it has one.
pub fn parse(text: &str) -> std::result::Result<Module<'_>, Error> {
    if text.len() > MAX_TEXT_BYTES {
        let start = Position { line: 1, column: 1 };
        return Err(start.invalid(format!("the text is longer than {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    let mut tokens = Tokens::new(text)?;
    let mut module = tokens.header()?;
    while tokens.token != Token::End {
        tokens.item(&mut module)?;
    }
    module.sources = tokens.sources;
    Ok(module)
}

impl<'a> Tokens<'a> {
    fn eat_directive(&mut self, name: &str) -> Result<bool> {
        let found = self.token == Token::Dotted(name);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub(super) fn header(&mut self) -> Result<Module<'a>> {
        let start = self.position;
        if !self.eat_directive("version")? {
            return self.expected("`.version` at the start of a PTX module");
        }
        let Some(version) = version(self.token) else { return self.expected("a version such as 8.0") };
        self.advance()?;
        if !self.eat_directive("target")? {
            return self.expected("`.target` after `.version`");
        }
        let position = self.position;
        let mut target_options = self.names()?;
        let target = target_options.iter().position(|name| name.starts_with("sm_") || name.starts_with("compute_"));
        let target = target.ok_or_else(|| position.invalid("`.target` names no architecture, such as `sm_80`"))?;
        let target = target_options.remove(target);
        let address_size = if self.eat_directive("address_size")? { Some(self.literal()?) } else { None };
        Ok(Module {
            position: start,
            header_end: self.last_end,
            version,
            target,
            target_options,
            address_size,
            sources: Default::default(),
            variables: Vec::new(),
            functions: Vec::new(),
            aliases: Vec::new(),
        })
    }

    fn names(&mut self) -> Result<Vec<&'a str>> {
        let mut names = vec![self.name()?];
        while self.eat(",")? {
            self.count_operand()?;
            names.push(self.name()?);
        }
        Ok(names)
    }

    pub(super) fn item(&mut self, module: &mut Module<'a>) -> Result<()> {
        if self.annotation()? || self.eat(";")? {
            return Ok(());
        }
        self.count_statement()?;
        let external = self.linkage()?;
        match self.token {
            Token::Dotted("entry" | "func") => module.functions.push(self.function()?),
            Token::Dotted("alias") => {
                self.advance()?;
                let alias = self.name()?;
                self.expect(",")?;
                module.aliases.push((alias, self.name()?));
                self.expect(";")?;
            }
            Token::Dotted(name) if Space::from_name(name).is_some() => {
                module.variables.extend(self.variables(external)?);
            }
            _ => return self.expected("a function or a variable"),
        }
        Ok(())
    }

    /// Returns whether the linkage is `.extern`.
    fn linkage(&mut self) -> Result<bool> {
        let mut external = false;
        while let Token::Dotted(name @ ("visible" | "extern" | "weak" | "common")) = self.token {
            external |= name == "extern";
            self.advance()?;
        }
        Ok(external)
    }

    /// Takes one piece of debug information or one hint, neither of which changes what a kernel does.
    fn annotation(&mut self) -> Result<bool> {
        match self.token {
            Token::Dotted("file") => self.file()?,
            Token::Dotted("loc") => self.location()?,
            Token::Dotted("pragma") => self.skip_past(";")?,
            Token::Dotted("section") => self.skip_past("}")?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn file(&mut self) -> Result<()> {
        let line = self.position.line;
        self.advance()?;
        let number = self.literal()?;
        // LLVM may write the folder and the name as two strings. A time and a size may follow.
        let mut parts = Vec::new();
        while self.position.line == line && self.token != Token::End {
            if let Token::Text(part) = self.advance()? {
                self.count_operand()?;
                parts.push(part);
            }
        }
        self.count_operand()?;
        self.sources.files.insert(number, parts.join("/"));
        Ok(())
    }

    fn source_place(&mut self) -> Result<SourcePlace> {
        let (file, line) = (self.literal()?, self.literal()?);
        let column = if matches!(self.token, Token::Number(_)) { self.literal()? } else { 0 };
        Ok(SourcePlace { file, line, column })
    }

    fn location(&mut self) -> Result<()> {
        let line = self.position.line;
        self.advance()?;
        let mut location = SourceLocation { place: self.source_place()?, inlined_at: None };
        while self.eat(",")? {
            match self.token {
                Token::Name("inlined_at") => {
                    self.advance()?;
                    location.inlined_at = Some(self.source_place()?);
                }
                // It is a place in a debug section: a label or the section's name, perhaps plus a number.
                Token::Name("function_name") => {
                    self.advance()?;
                    self.advance()?;
                    if self.eat("+")? {
                        self.literal()?;
                    }
                }
                // Later versions may say more, which changes nothing that a kernel does.
                _ => {
                    while self.position.line == line
                        && !matches!(self.token, Token::End | Token::Symbol("," | "{" | "}"))
                    {
                        self.advance()?;
                    }
                }
            }
        }
        self.count_operand()?;
        // A function that starts on the line where the last one ended replaces that one's end.
        self.sources.changes.pop_if(|(from, _)| *from > line);
        self.sources.changes.push((line, Some(location)));
        Ok(())
    }

    fn skip_past(&mut self, symbol: &str) -> Result<()> {
        while !self.is(symbol) && self.token != Token::End {
            self.advance()?;
        }
        self.expect(symbol)
    }

    /// Skips the brackets of an `.attribute`.
    fn skip_brackets(&mut self) -> Result<()> {
        self.expect("(")?;
        let mut depth = 1usize;
        while depth > 0 {
            match self.advance()? {
                Token::Symbol("(") => depth += 1,
                Token::Symbol(")") => depth -= 1,
                Token::End => return self.expected("`)`"),
                _ => {}
            }
        }
        Ok(())
    }

    /// The state space, alignment and type that every name in one declaration shares.
    fn variable_kind(&mut self, external: bool) -> Result<Variable<'a>> {
        let position = self.position;
        let (mut space, mut ty, mut align, mut lanes, mut pointer) = (None, None, None, 1, false);
        while let Token::Dotted(word) = self.token {
            let at = self.position;
            self.advance()?;
            match word {
                "v2" => lanes = 2,
                "v4" => lanes = 4,
                "v8" => lanes = 8,
                "attribute" => self.skip_brackets()?,
                // The space and alignment after `.ptr` describe what the parameter points to.
                "ptr" => pointer = true,
                "align" => {
                    let bytes = u64::from(self.literal()?);
                    if !bytes.is_power_of_two() || (bytes > MAX_ALIGNMENT && !pointer) {
                        return Err(at.invalid(format!("an alignment must be a power of two up to {MAX_ALIGNMENT}")));
                    }
                    align = if pointer { align } else { Some(bytes) };
                }
                _ => match (Space::from_name(word), Type::from_name(word)) {
                    (Some(_), _) if pointer => {}
                    (Some(named), _) if space.is_none() => space = Some(named),
                    (_, Some(named)) if ty.is_none() => ty = Some(named),
                    _ => return Err(at.invalid(format!("`.{word:.80}` does not belong in this declaration"))),
                },
            }
        }
        let Some(space) = space else { return self.expected("a state space such as `.param`") };
        let Some(ty) = ty else { return self.expected("a type such as `.u32`") };
        let size = u64::from(ty.bytes() * lanes);
        let align = align.unwrap_or(size).max(size);
        let (name, dimensions, count, initializer) = ("", Vec::new(), None, None);
        Ok(Variable { position, name, space, ty, lanes, align, dimensions, size, count, external, initializer })
    }

    /// The `<N>` that may follow a name.
    fn family_size(&mut self) -> Result<Option<u32>> {
        if !self.eat("<")? {
            return Ok(None);
        }
        let count = self.literal()?;
        self.expect(">").map(|()| Some(count))
    }

    fn declarator(&mut self, mut variable: Variable<'a>) -> Result<Variable<'a>> {
        self.count_statement()?;
        variable.position = self.position;
        variable.name = self.name()?;
        variable.count = self.family_size()?;
        while variable.dimensions.len() < MAX_DIMENSIONS && self.eat("[")? {
            variable.dimensions.push(if self.is("]") { 0 } else { self.count()? });
            self.expect("]")?;
        }
        if self.eat("=")? {
            variable.initializer = Some(self.initializer(&mut variable)?);
        }
        for extent in &variable.dimensions {
            variable.size = variable.size.saturating_mul(*extent);
            if variable.size > MAX_VARIABLE_BYTES {
                let limit = MAX_VARIABLE_BYTES >> 30;
                return Err(variable.position.invalid(format!("`{}` is larger than {limit} GiB", variable.name)));
            }
        }
        Ok(variable)
    }

    fn variables(&mut self, external: bool) -> Result<Vec<Variable<'a>>> {
        let kind = self.variable_kind(external)?;
        if self.is(";") {
            return self.expected("a name");
        }
        self.list(";", |tokens| tokens.declarator(kind.clone()))
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if !self.eat("(")? {
            return Ok(Vec::new());
        }
        self.list(")", |tokens| {
            let kind = tokens.variable_kind(false)?;
            if !matches!(kind.space, Space::Param | Space::Reg) {
                return Err(kind.position.invalid("a parameter must be `.param` or `.reg`"));
            }
            tokens.declarator(kind)
        })
    }

    fn function(&mut self) -> Result<Function<'a>> {
        let is_kernel = self.advance()? == Token::Dotted("entry");
        if self.eat_directive("attribute")? {
            self.skip_brackets()?;
        }
        let results = if is_kernel { Vec::new() } else { self.parameters()? };
        let position = self.position;
        let name = self.name()?;
        let signature = Signature { results, parameters: self.parameters()? };
        if is_kernel {
            let mut layout = Layout::default();
            for parameter in &signature.parameters {
                layout.place(parameter.size, parameter.align);
            }
            if layout.size > MAX_PARAMETER_BYTES {
                let message = format!("`{name}` takes {} bytes, but the most is {MAX_PARAMETER_BYTES}", layout.size);
                return Err(position.invalid(message));
            }
        }
        let (bounds, cluster_directive) = self.function_directives()?;
        let heading_end = self.last_end;
        let body = if self.is("{") { Some(self.body()?) } else { None };
        // An external function's declaration may lack its semicolon.
        if body.is_none() && !self.eat(";")? && !matches!(self.token, Token::Dotted(_)) {
            return self.expected("`{` or `;`");
        }
        Ok(Function { position, name, is_kernel, signature, bounds, cluster_directive, heading_end, body })
    }

    fn function_directives(&mut self) -> Result<(LaunchBounds, Option<&'a str>)> {
        let (mut bounds, mut cluster) = (LaunchBounds::default(), None);
        while let Token::Dotted(name) = self.token {
            match name {
                "pragma" => {
                    self.skip_past(";")?;
                    continue;
                }
                "reqnctapercluster" | "explicitcluster" | "maxclusterrank" | "blocksareclusters" => {
                    cluster = cluster.or(Some(name));
                }
                "maxntid"
                | "reqntid"
                | "minnctapersm"
                | "maxnctapersm"
                | "maxnreg"
                | "noreturn"
                | "abi_preserve"
                | "abi_preserve_control"
                | "local_maxnreg" => {}
                _ => break,
            }
            self.advance()?;
            let mut extents = [1; 3];
            for (index, extent) in extents.iter_mut().enumerate() {
                if !(if index == 0 { matches!(self.token, Token::Number(_)) } else { self.eat(",")? }) {
                    break;
                }
                *extent = self.literal()?;
            }
            match name {
                "maxntid" => bounds.max_threads = Some(extents.into_iter().fold(1, u32::saturating_mul)),
                "reqntid" => bounds.required_block = Some(extents),
                _ => {}
            }
        }
        Ok((bounds, cluster))
    }

    fn body(&mut self) -> Result<Vec<Statement<'a>>> {
        self.expect("{")?;
        let (mut body, mut depth) = (Vec::new(), 0);
        loop {
            let position = self.position;
            if self.annotation()? || self.eat(";")? {
                continue;
            }
            self.count_statement()?;
            if self.eat("{")? {
                depth += 1;
                if depth > MAX_SCOPE_DEPTH {
                    return Err(position.invalid(format!("scopes are nested more than {MAX_SCOPE_DEPTH} deep")));
                }
                body.push(Statement::Open);
            } else if self.eat("}")? {
                if depth == 0 {
                    self.sources.changes.push((position.line + 1, None));
                    return Ok(body);
                }
                depth -= 1;
                body.push(Statement::Close);
            } else if matches!(self.token, Token::Dotted(_)) {
                let external = self.linkage()?;
                body.extend(self.variables(external)?.into_iter().map(Box::new).map(Statement::Variable));
            } else {
                body.push(self.statement()?);
            }
        }
    }

    fn statement(&mut self) -> Result<Statement<'a>> {
        let (start, mut guard) = (self.start(), None);
        if self.eat("@")? {
            let negated = self.eat("!")?;
            guard = Some((self.name()?, negated));
        }
        let position = self.position;
        let Token::Name(opcode) = self.token else { return self.expected("an instruction or `}`") };
        self.advance()?;
        if guard.is_none() && self.eat(":")? {
            return self.labelled(opcode, position);
        }
        let mut modifiers = Vec::new();
        while let Token::Dotted(modifier) = self.token {
            self.count_operand()?;
            modifiers.push(modifier);
            self.advance()?;
        }
        let operands = self.list(";", |tokens| {
            if opcode == "call" && tokens.eat("(")? {
                return Ok(Operand::List(tokens.list(")", Self::operand)?));
            }
            let operand = tokens.operand()?;
            if matches!(operand, Operand::Address(_)) {
                tokens.eat_directive("unified")?;
            }
            Ok(operand)
        })?;
        Ok(Statement::Instruction(Instruction {
            position,
            span: start..self.last_end,
            guard,
            opcode,
            modifiers,
            operands,
        }))
    }

    fn labelled(&mut self, label: &'a str, position: Position) -> Result<Statement<'a>> {
        if self.eat_directive("callprototype")? {
            let results = self.parameters()?;
            self.name()?;
            let signature = Signature { results, parameters: self.parameters()? };
            self.function_directives()?;
            self.expect(";")?;
            Ok(Statement::Prototype(label, Box::new(signature)))
        } else if self.eat_directive("branchtargets")? || self.eat_directive("calltargets")? {
            Ok(Statement::Targets(label, self.list(";", |tokens| Ok((tokens.name()?, tokens.family_size()?)))?))
        } else {
            Ok(Statement::Label(label, position))
        }
    }
}

fn version(token: Token<'_>) -> Option<(u32, u32)> {
    let Token::Number(text) = token else { return None };
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
