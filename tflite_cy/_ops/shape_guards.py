def trusts_results(library, graph):
    return False


def check_result(memory, shape):
    pass
