from bertsmith.cli.deploy import DeployOptions as DeployOptions  # compat
