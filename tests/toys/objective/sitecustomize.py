from bertsmith.components import OBJECTIVES

OBJECTIVES.register("count", "toy_objective:Count")
