"""Covariances and Gaussian conditionals by textbook formulas on full matrices."""

import numpy as np
from scipy import linalg

from bkm.covariances import Accuracy, ClusterCovariance, KernelCovariance
from tests.contracts.cases import TOLERANCE


def get_accuracy(model, values):
    return Accuracy(TOLERANCE, model.family.information(model.y, values))


def prepare_inputs(model, is_new):
    """The rows to predict, or else the fitted rows, once for each covariance."""
    rows, selected = model.data.rows, model.data.observed != is_new
    return [term.prepare_rows(rows)[selected] for term in model.form_terms]


def convert_to_matrix(form):
    """The covariance (n, n) that an explicit form represents."""
    if isinstance(form, ClusterCovariance):
        return form.sd**2 * form.clusters.is_same_cluster
    matrix = form.features @ form.features.T + form.diagonal * np.eye(len(form.features))
    return matrix if form.matrix is None else matrix + form.matrix


def compute_joint_covariance(covariance, x, accuracy):
    """The prior covariance over the fitted rows, followed by the new rows x."""
    if isinstance(covariance, ClusterCovariance):
        codes = np.r_[covariance.clusters.codes, x]
        return covariance.sd**2 * (codes[:, None] == codes)
    if isinstance(covariance, KernelCovariance) and not covariance.max_rank:
        scaled, n = covariance.scaled, len(covariance.scaled.points)
        points = np.vstack([scaled.points, scaled.scale_rows(x)])
        matrix = covariance.kernel.compute_block(points, points)
        matrix -= matrix[:n].mean(axis=0)
        matrix -= matrix[:, :n].mean(axis=1, keepdims=True)
        return matrix * covariance.amplitude**2 / matrix.diagonal()[:n].mean()
    form = covariance.build_factor(accuracy)
    extension = form.extend(x)
    features = np.vstack([form.features, extension.features])
    diagonal = np.r_[
        np.zeros(len(form.features)) + form.diagonal, np.zeros(len(x)) + extension.variance
    ]
    return features @ features.T + np.diag(diagonal)


class DensePosterior:
    """z = η + noise, with η's prior covariance `joint` over the n fitted rows and the new rows."""

    def __init__(self, model, values):
        n, accuracy = model.row_count, get_accuracy(model, values)
        pairs = zip(model.build_covariances(values), prepare_inputs(model, True), strict=True)
        joint = sum(compute_joint_covariance(covariance, x, accuracy) for covariance, x in pairs)
        observations = model.build_observations(values)
        self.z, self.noise_variance, self.joint = observations.z, observations.variance, joint
        self.z_covariance = joint[:n, :n] + np.diag(observations.variance)

    def compute_log_density(self):
        lower = linalg.cholesky(self.z_covariance, lower=True)
        white = linalg.solve_triangular(lower, self.z, lower=True)
        return -0.5 * np.sum(white**2) - np.log(np.sqrt(2 * np.pi) * lower.diagonal()).sum()

    def condition(self, target_indices, given_indices):
        """The mean (targets, 1) and covariance of η at some rows, given z at others."""
        cross = self.joint[np.ix_(given_indices, target_indices)]
        weights = linalg.solve(self.z_covariance[np.ix_(given_indices, given_indices)], cross)
        prior = self.joint[np.ix_(target_indices, target_indices)]
        return weights.T @ self.z[given_indices], prior - weights.T @ cross

    def predict_new_rows(self):
        return self.condition(np.arange(len(self.z), len(self.joint)), np.arange(len(self.z)))


def differentiate_in_logs(function, values, name, step=1e-4):
    """Central differences of function(values) in the log of each entry of values[name]."""
    shape = np.shape(values[name])
    differences = [
        function(values | {name: values[name] * np.exp(shift)})
        - function(values | {name: values[name] * np.exp(-shift)})
        for shift in step * np.eye(np.size(values[name])).reshape(-1, *shape)
    ]
    return np.reshape(differences, shape) / (2 * step)
