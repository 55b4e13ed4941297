"""Radiogenomics: gene sets that follow each signature feature, by pre-ranked GSEA."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.errors import FitError, InputError, some
from lesionwise.stats.ranks import spearman
from lesionwise.study import Expression
from lesionwise.support import limits
from lesionwise.support.hashing import digest
from lesionwise.support.locations import read_input
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import NO_MAP
from lesionwise.tables.reading import Table, decode, read_table
from lesionwise.tables.values import numbers

SET_SIZES = (15, 500)
FALSE_DISCOVERY_RATE = 0.2
PERMUTATIONS = 1000
_FEWEST_PATIENTS = 10


@dataclass(frozen=True)
class Genes:
    expression: pd.DataFrame  # patient x gene
    sets: dict[str, list[str]]
    sha256: str


def read_genes(spec: Expression, patients: Sequence[str]) -> Genes:
    """Genes may run down the table, with a column for each patient, or across it."""
    table = read_table(spec.table, [spec.gene] if spec.gene else [], spec)
    across = not spec.gene and len(set(map(fold, patients)) & set(table.text(table.header[0]).map(fold))) > 1
    expression = _by_patient(table, patients) if across else _by_gene(table, spec.gene or table.header[0], patients)
    if len(expression) < _FEWEST_PATIENTS:
        raise InputError(
            f"{spec.table} has {len(expression)} of the cohort's patients, and GSEA needs {_FEWEST_PATIENTS}"
        )
    expression = expression.T.groupby(expression.columns.str.upper()).mean().drop(index="", errors="ignore").dropna().T
    text, _ = decode(read_input(spec.gene_sets, "gene set file", limits.TABLE_BYTES, unpack=True))
    rows = [line.split("\t") for line in text.splitlines()]
    listed = {cells[0]: {gene.strip().upper() for gene in cells[2:]} for cells in rows if len(cells) > 2}
    measured = set(expression.columns)
    sets = {name: sorted(genes & measured) for name, genes in listed.items()}
    sets = {name: genes for name, genes in sets.items() if SET_SIZES[0] <= len(genes) <= SET_SIZES[1]}
    if not sets:
        raise InputError(
            f"no gene set in {spec.gene_sets} has {SET_SIZES[0]} to {SET_SIZES[1]} of the genes in {spec.table}. "
            f"The table has names like {some(sorted(measured), 3)}; the sets have "
            f"{some(sorted(next(iter(listed.values()), ())), 3)}"
        )
    return Genes(expression, sets, digest(table.sha256, text))


def _by_gene(table: Table, gene_column: str, patients: Sequence[str]) -> pd.DataFrame:
    columns = NO_MAP.match(patients, table.header, table.location)
    values = numbers(table, [table.position(name) for name in columns.values()])
    return pd.DataFrame(values.T, list(columns), table.text(gene_column))


def _by_patient(table: Table, patients: Sequence[str]) -> pd.DataFrame:
    ids = table.text(table.header[0])
    table.refuse(table.header[0], ids.map(fold).duplicated(keep=False), "a patient is listed twice")
    rows = NO_MAP.match(patients, ids.tolist(), table.location)
    values = pd.DataFrame(numbers(table, range(1, len(table.header))), ids, table.header[1:])
    return values.loc[list(rows.values())].set_axis(list(rows))


def enrichment(features: pd.DataFrame, genes: Genes, seed: int) -> pd.DataFrame:
    """For each feature, genes are ranked by Spearman correlation, which is the order of their signed p-values."""
    import gseapy

    features = features.loc[features.index.intersection(genes.expression.index)].dropna()
    if len(features) < _FEWEST_PATIENTS:
        raise FitError(
            f"only {len(features)} patients have both features and expression; GSEA needs {_FEWEST_PATIENTS}"
        )
    expression, tables = genes.expression.loc[features.index], []
    for name, column in features.items():
        ranking = pd.Series(spearman(column.to_numpy(), expression.to_numpy()), expression.columns).dropna()
        logging.disable(logging.WARNING)  # gseapy warns of tied ranks, which correlations of ranks always have
        try:
            result = gseapy.prerank(
                ranking.sort_values(ascending=False, kind="stable"),
                genes.sets,
                min_size=SET_SIZES[0],
                max_size=SET_SIZES[1],
                permutation_num=PERMUTATIONS,
                seed=seed,
                threads=1,
                outdir=None,
            ).res2d
        finally:
            logging.disable(logging.NOTSET)
        statistics = (
            result[["ES", "NES", "NOM p-val", "FDR q-val"]]
            .astype(float)
            .set_axis(["es", "nes", "p_value", "fdr"], axis=1)
        )
        tables.append(
            pd.DataFrame({"feature": name, "gene_set": result["Term"], "n_patients": len(features)}).join(statistics)
        )
    table = pd.concat(tables, ignore_index=True)
    return table.assign(significant=np.asarray(table["fdr"] <= FALSE_DISCOVERY_RATE))
