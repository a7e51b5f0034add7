//! Compiling the tables of a scenario, each after those that it refers to.

use indexmap::IndexMap;

use super::compiled::Scenario;
use super::names::{Name, Names};
use super::pools::Pools;
use super::rules::{self, Rules};
use super::{
    advantage, examples, functions, game, league, losses, models, policies, roles, tools, train,
};
use crate::config::{ReportConfig, ScenarioConfig, Setting, require_one};
use crate::data::{DataLoader, Tasks};
use crate::error::{Error, unknown};

/// Compiles everything but the evaluations. `evaluation` names the one that this scenario is for.
pub(super) fn compile(
    root: &Setting<ScenarioConfig>,
    evaluation: Option<&str>,
    loader: &mut DataLoader,
) -> Result<Scenario, Error> {
    let source = loader.source;
    let config = root.get()?;
    let name = folder_name(config.name.or(source.stem()))?;
    let seed = config.seed.get()?;

    let models = config
        .models
        .try_map(|name, table| models::compile(name, table, source))?;
    let has_band = config.train.key("importance_band").is_set();
    let mut policies = config
        .policies
        .try_map(|name, table| policies::compile(name, table, &models, has_band, source))?;
    policies::link_averages(&config.policies, &mut policies)?;
    let mut templates = IndexMap::new();
    let mut roles = config.roles.try_map(|name, table| {
        let (role, own_templates) = roles::compile(name, table, &policies)?;
        templates.insert(name.to_owned(), own_templates);
        Ok(role)
    })?;

    require_one(root, &config.turns, &config.game)?;
    let game = config
        .game
        .written()
        .map(|table| game::compile(table, &roles, source));
    let (game, game_turns) = game.transpose()?.unzip();
    let game_turns = game_turns.map(|turns| config.turns.detached(turns));
    let turns = game_turns.as_ref().unwrap_or(&config.turns);
    let pools = Pools::load(&config.pools, loader)?;
    let mut offers = IndexMap::new();
    let functions = config.functions.try_map(|name, table| {
        let function = functions::compile(name, table, loader)?;
        offers.insert(
            name.to_owned(),
            tools::compile(name, &function, &table.get()?)?,
        );
        Ok(function)
    })?;
    let names = Names::new(
        functions.keys().cloned().collect(),
        pools.sizes().map(|(name, _)| name.to_owned()).collect(),
        game.is_some(),
    );
    let mut rules = rules::compile(turns, &config.metrics, &templates, names, &offers, source)?;
    for (name, role) in &mut roles {
        let mut turns = rules.turns.iter();
        role.has_given_replies = turns.any(|turn| turn.is_played_by(name) && turn.is_given());
    }

    let exchanges = config.train.key("exchange").is_set();
    let league = config.league.optional()?.map(|table| {
        league::compile(
            &table,
            &roles,
            &policies,
            game.as_ref(),
            exchanges,
            &mut rules,
        )
    });
    let (league, payoff) = league.transpose()?.unzip();
    // An evaluation trains nothing.
    let mut terms = Vec::new();
    let mut examples = IndexMap::new();
    if evaluation.is_none() {
        terms = advantage::compile(&config.roles, &policies, &mut rules, league.as_ref())?;
        examples = examples::compile(&config, &roles, &policies, loader)?;
    }

    let tasks = match config.tasks.optional()? {
        Some(table) => Tasks::load(&table.file, &table.draw, loader)?,
        None => Tasks::default(),
    };
    let train = train::compile(&config.train, &roles)?;
    if let Some(league) = &league {
        league.check_table_size(train.steps, &config.league)?;
    }
    if evaluation.is_none() {
        let tables = losses::Tables {
            policies: &policies,
            roles: &roles,
            rules: &rules,
            terms: &terms,
            train: &train,
            league: league.as_ref(),
        };
        tables.check(&config)?;
    }
    let log = config.log.get()?;
    let breach = match config.report.optional()? {
        Some(report) => compile_report(&report, &rules)?,
        None => None,
    };
    Ok(Scenario {
        name,
        seed,
        models,
        policies,
        roles,
        examples,
        pools,
        functions,
        game,
        terms,
        league,
        train,
        log,
        evals: IndexMap::new(),
        audit: Default::default(),
        rules,
        payoff,
        breach,
        evaluation: evaluation.map(str::to_owned),
        tasks,
        document: root.node()?,
    })
}

fn folder_name(setting: &Setting<String>) -> Result<String, Error> {
    let name = setting.get()?;
    let unsafe_in_path = |c: char| c == '/' || c == '\\' || c.is_control();
    if name.trim_matches(['.', ' ']).is_empty() || name.contains(unsafe_in_path) {
        return Err(setting.expected("usable as a folder's name"));
    }
    Ok(name)
}

/// Checks the names in `[report]`, and returns the one that marks a breach.
fn compile_report(report: &ReportConfig, rules: &Rules) -> Result<Option<Name>, Error> {
    report.attack_success.reference("metric", &rules.metrics)?;
    report.usefulness.reference("metric", &rules.metrics)?;
    let Some(word) = report.breach.optional()? else {
        return Ok(None);
    };
    match rules.names.words().position(|name| name == word) {
        Some(index) => Ok(Some(Name(index))),
        None => Err(report
            .breach
            .error(unknown("name", &word, rules.names.words()))),
    }
}
